//! Files that `torch.save` and numpy wrote.

use argtape::DType;
use argtape::tensors::{Goldens, load};
use argtape_tests::shared;
use serde_json::Value;

#[test]
fn every_saved_tensor_equals_its_raw_bytes_and_its_npy() {
    let folder = shared("pt");
    let index: Value = serde_json::from_slice(&std::fs::read(folder.join("index.json")).unwrap()).unwrap();
    let files =
        std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let (saved, others): (Vec<String>, Vec<String>) = files.partition(|name| name.ends_with(".pt"));
    let mut checked = 0;
    for file in saved {
        for entry in Goldens::open(folder.join(&file)).unwrap().entries() {
            let nested = index[&file].as_object().unwrap().values().find_map(|inner| inner.get(entry.name()));
            let facts = index[&file].get(entry.name()).or(nested).unwrap_or(&index[&file]);
            let path = |key: &str| folder.join(facts[key].as_str().unwrap());
            let dtype: DType = facts["dtype"].as_str().unwrap().parse().unwrap();
            let array = entry.read().unwrap();
            assert_eq!((array.dtype(), &Value::from(array.shape())), (dtype, &facts["shape"]), "{file}");
            assert_eq!(array.bytes(), std::fs::read(path("raw")).unwrap(), "{file}");
            assert_eq!(load(path("npy"), Some(dtype)).unwrap(), array, "{file}");
            checked += 1;
        }
    }
    assert_eq!(checked, others.iter().filter(|name| name.ends_with(".raw")).count());
}
