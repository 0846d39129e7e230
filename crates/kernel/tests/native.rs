//! Kernels that the system's compiler builds.

use std::fs;
use std::path::Path;

use argtape_abi::{DType, DeviceAddr, Lane, TensorDescriptor, View};
use argtape_kernel::{Error, Kernel, Launch, Toolchain, bf16, call, f16};

fn build(dir: &Path, name: &str, source: &str, flags: &str) -> Result<Kernel, Error> {
    let mut toolchain = Toolchain::default().with_flags(flags)?;
    toolchain.cache = Some(dir.join("cache"));
    fs::write(dir.join(name), source).unwrap();
    Kernel::open_with(dir.join(name), &toolchain)
}

/// Runs every block on a thread of its own, with `words` as the only tensor.
fn run(kernel: &Kernel, words: &mut [u32], blocks: u32) {
    let view = View::contiguous(DType::Uint32, &[words.len() as u32]).unwrap();
    let tensor = TensorDescriptor::new(DeviceAddr(words.as_mut_ptr() as u64), view.bytes(), &view);
    let launch = &Launch::on(blocks, [Lane::Aiv1]);
    std::thread::scope(|scope| {
        for block in 0..blocks {
            // SAFETY: `words` is borrowed until the threads have ended.
            scope.spawn(move || unsafe { call(kernel, launch, &[tensor], &[], block, Lane::Aiv1) }.unwrap());
        }
    });
}

#[test]
fn a_build_is_reused_until_a_header_or_a_flag_changes() {
    let dir = tempfile::Builder::new().prefix("caf\u{e9} $#").tempdir().unwrap();
    let source = "#include <argtape.h>\n#include \"my value.h\"\n\
                  ARGTAPE_KERNEL(a) { ARGTAPE_AT(uint32_t, argtape_tensor_arg(a, 0), 0) = VALUE + MORE; }";
    let value = |header: &str, flags: &str| {
        fs::write(dir.path().join("my value.h"), header).unwrap();
        let mut words = [0];
        run(&build(dir.path(), "k.c", source, flags).unwrap(), &mut words, 1);
        (words[0], fs::read_dir(dir.path().join("cache/kernels")).unwrap().count())
    };
    let first = value("#define VALUE 1", "-DMORE=0");
    assert_eq!(first.0, 1);
    assert_eq!(value("#define VALUE 1", "-DMORE=0"), first);
    assert_eq!(value("#define VALUE 2", "-DMORE=0").0, 2);
    assert_eq!(value("#define VALUE 2", "-DMORE='(5 + 5)'").0, 12);
}

#[test]
fn a_bad_kernel_is_refused_with_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    let refusal =
        |name, source| build(dir.path(), name, source, "").and_then(|k| k.load()).unwrap_err().to_string();
    assert!(refusal("a.c", "int x = no_such_name;").contains("no_such_name"));
    assert!(refusal("b.c", "void other(void) {}").contains("does not export kernel_entry"));
    assert!(refusal("c.c", "void gone(void); void kernel_entry(long *a) { gone(); }").contains("gone"));
    assert!(refusal("d.so", "text").contains("not a 64-bit ELF"));
}

#[test]
fn blocks_meet_at_the_barrier_and_find_the_pipe_hooks_by_name() {
    meet_at_the_barrier("k.c", "-std=c99 -D_GNU_SOURCE");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_cpp_kernel_runs_unless_its_entry_is_mangled() {
    meet_at_the_barrier("k.cpp", "-std=c++11");
    let dir = tempfile::tempdir().unwrap();
    let mangled = build(dir.path(), "b.cpp", "void kernel_entry(long *) {}", "").and_then(|k| k.load());
    assert!(mangled.unwrap_err().to_string().contains("does not export kernel_entry"));
}

fn meet_at_the_barrier(name: &str, flags: &str) {
    let dir = tempfile::tempdir().unwrap();
    let source = r#"#include <argtape.h>
        #include <dlfcn.h>
        ARGTAPE_KERNEL(a) {
            uint32_t *x = ARGTAPE_DATA(uint32_t, argtape_tensor_arg(a, 0));
            int b = argtape_block_index(a);
            x[b] = ((uint32_t (*)())dlsym(RTLD_DEFAULT, "pto_sim_get_subblock_id"))() + b;
            ++*(int *)argtape_cluster_memory(7, 4);
            argtape_barrier();
            x[3 + b] = x[0] + x[1] + x[2] + 10 * *(int *)argtape_cluster_memory(7, 4);
        }"#;
    let kernel = build(dir.path(), name, source, &format!("-Wall -Wextra -Werror {flags}")).unwrap();
    let mut words = [0; 6];
    run(&kernel, &mut words, 3);
    assert_eq!((kernel.uses_barrier(), words), (true, [1, 2, 3, 16, 16, 16]));
}

#[test]
fn the_headers_conversions_agree_with_the_half_crate() {
    let dir = tempfile::tempdir().unwrap();
    let source = r#"#include <argtape.h>
        ARGTAPE_KERNEL(a) {
            const argtape_tensor *t = argtape_tensor_arg(a, 0);
            uint32_t *x = ARGTAPE_DATA(uint32_t, t);
            for (uint64_t i = 0; i < argtape_numel(t); i += 2) {
                float value = argtape_float_from_bits(x[i]);
                x[i] = argtape_to_fp16(value) | (uint32_t)argtape_to_bf16(value) << 16;
                x[i + 1] = argtape_float_bits(argtape_from_fp16((uint16_t)x[i + 1]));
            }
        }"#;
    let kernel =
        build(dir.path(), "k.c", source, "-Wall -Wextra -Wconversion -pedantic -Werror -std=c99").unwrap();
    let cases = || (0..=u16::MAX).flat_map(|high| [0, 0x1000, 0x3000, 0x8000, 0x8001].map(|low| (high, low)));
    let float = |high: u16, low: u32| f32::from_bits(u32::from(high) << 16 | low);
    let mut words: Vec<u32> =
        cases().flat_map(|(high, low)| [float(high, low).to_bits(), high.into()]).collect();
    run(&kernel, &mut words, 1);
    for ((high, low), got) in cases().zip(words.chunks(2)) {
        let value = float(high, low);
        let wide = f16::from_bits(high).to_f32();
        let narrow =
            u32::from(f16::from_f32(value).to_bits()) | u32::from(bf16::from_f32(value).to_bits()) << 16;
        assert_eq!(got[0], narrow, "{value:e}");
        assert!(got[1] == wide.to_bits() || wide.is_nan() && f32::from_bits(got[1]).is_nan(), "{high:#x}");
    }
}

#[test]
fn a_closures_panic_is_a_result() {
    let kernel = Kernel::from_fn(|args| assert!(args.tensor::<f32>(0).is_empty()));
    // SAFETY: there is no tensor.
    let result = unsafe { call(&kernel, &Launch::on(1, [Lane::Aic]), &[], &[], 0, Lane::Aic) };
    assert!(result.unwrap_err().to_string().contains("slot 0 is not a tensor"));
}
