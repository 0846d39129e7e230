//! The demo finds its bug, wherever the seed puts it.

use argtape_tests::sandbox;

use super::{saved_ints, task_number};

#[test]
fn the_demo_names_the_softmax_of_the_first_sequence_of_odd_length() {
    let sandbox = sandbox!();
    let mut answers = Vec::new();
    for (seed, platform) in [(0, "a2a3"), (1, "a5")] {
        let demo = sandbox.json(&format!("demo -o demo{seed} --seed {seed} -p {platform}"), 0);
        let lengths = saved_ints(&sandbox, &format!("demo{seed}/buffers/context_lens.npy"));
        let odd = lengths.iter().position(|length| length % 2 == 1).unwrap();
        let blocks: u64 = lengths[..=odd].iter().map(|&length| (length as u64).div_ceil(16)).sum();

        let first = &demo["first_bad"];
        assert_eq!(
            (task_number(&first["task"]), &first["func"][0], &first["slot"]),
            (4 * blocks - 3, &1.into(), &2.into())
        );
        assert_eq!(
            (&demo["debug"]["first"]["task"], &demo["debug"]["first"]["kind"]),
            (&first["task"], &"kernel".into())
        );
        assert!(demo["run"]["tasks"].as_u64().unwrap() >= 200);
        answers.push(first["task"].clone());
    }
    assert_ne!(answers[0], answers[1]);
    assert!(sandbox.run("demo -o demo0", 2).stderr.contains("--force"));
}
