//! The kinds of bug that the chip's own software has had. Each kernel has its cure behind `fixed`.

use super::*;

#[test]
fn a_store_that_is_never_flushed_leaves_the_next_kernel_the_old_value() {
    let program = Program::new(
        "if (step == 0) { argtape_store_i32(data, 0, 42); if (fixed) { PUBLISH; } }
         else out[0] = argtape_load_i32(data, 0);",
        &[1, 1],
    );
    let found = program.run(1, false);
    assert_eq!(gist(&found), json!([["stale-read", null, 0, [0, 4], "cacheinvalid"]]));
    assert_ne!(found[0]["task"], found[0]["other_task"]);
    assert_eq!(program.saved(0, "out")[0], 0);
    program.run(1, true);
    assert_eq!(program.saved(0, "out")[0], 42);
}

#[test]
fn a_signal_overtakes_a_transfer_every_time_even_for_a_plain_pointer() {
    let program = Program::new(
        "if (rank == 0) { argtape_put(next_data, 0, values, 64, ARGTAPE_SET); if (fixed) argtape_fence(); SIGNAL; }
         else { AWAIT(1); usleep(20000); EACH(64) out[i] = plain[i]; }",
        &[1],
    );
    for _ in 0..3 {
        assert_eq!(gist(&program.run(2, false)), json!([["signal-before-data", 0, 1, [0, 256], "fence"]]));
        assert_eq!(program.saved(1, "out"), [0; 64]);
    }
    program.run(2, true);
    assert_eq!(program.saved(1, "out"), hundreds(64));
}

#[test]
fn a_fence_after_the_signal_or_in_the_next_task_is_too_late() {
    let late =
        "if (step == 0) { argtape_put(next_data, 0, values, 8, ARGTAPE_SET); if (fixed) argtape_fence(); }";
    let read = "AWAIT(1); argtape_get(data, 0, out, 8);";
    let same_task = Program::new(&format!("{late} SIGNAL; argtape_fence(); {read}"), &[1]);
    let next_task = Program::new(&format!("{late} else {{ argtape_fence(); SIGNAL; {read} }}"), &[1, 1]);
    for program in [same_task, next_task] {
        let each = |rank: u32| json!(["signal-before-data", rank, 1 - rank, [0, 32], "fence"]);
        assert_eq!(gist(&program.run(2, false)), json!([each(0), each(1)]));
        assert_eq!(program.saved(0, "out")[..8], [0; 8]);
        program.run(2, true);
        assert_eq!(program.saved(0, "out")[..8], hundreds(8));
    }
}

#[test]
fn the_last_chunk_of_a_put_that_is_not_drained_is_missing() {
    let program = Program::new(
        "if (rank == 0) {
             EACH(4) { argtape_put(next_data, 16 * i, values + 16 * i, 16, ARGTAPE_SET); if (fixed || i < 3) argtape_fence(); }
             SIGNAL;
         } else { AWAIT(1); argtape_get(data, 0, out, 64); }",
        &[1],
    );
    assert_eq!(gist(&program.run(2, false)), json!([["signal-before-data", 0, 1, [192, 256], "fence"]]));
    assert_eq!(program.saved(1, "out"), [hundreds(48), vec![0; 16]].concat());
    program.run(2, true);
}

#[test]
fn blocks_that_store_into_one_line_lose_values_and_only_a_64_byte_stride_cures_it() {
    for (stride, survivors) in [(1, 1), (15, 15)] {
        let body = format!("argtape_store_i32(data, block * (fixed ? 16 : {stride}), 1); PUBLISH;");
        let program = Program::new(&body, &[16]);
        let found = program.run(1, false);
        assert_eq!(
            (found.len(), &found[0]["kind"], &found[0]["missing"]),
            (1, &json!("false-sharing"), &Value::Null)
        );
        assert_eq!(program.saved(0, "data").iter().sum::<i32>(), survivors);
        program.run(1, true);
        assert_eq!(program.saved(0, "data").iter().sum::<i32>(), 16);
    }
}

#[test]
fn a_scalar_store_after_a_tile_store_to_its_line_reverts_the_other_elements() {
    let program = Program::new(
        "argtape_put(data, 0, values, 16, ARGTAPE_SET); if (fixed) argtape_fence();
         EACH(4) argtape_store_i32(data, i, 7);
         PUBLISH;",
        &[1],
    );
    assert_eq!(gist(&program.run(1, false)), json!([["false-sharing", null, 0, [16, 64], "fence"]]));
    assert_eq!(program.saved(0, "data")[..16], [vec![7; 4], vec![0; 12]].concat());
    program.run(1, true);
    assert_eq!(program.saved(0, "data")[..16], [&[7; 4], &hundreds(16)[4..]].concat());
}

#[test]
fn a_write_back_also_undoes_what_a_plain_pointer_wrote() {
    let program = Program::new("argtape_store_i32(data, 0, 1); plain[fixed ? 16 : 2] = -1; PUBLISH;", &[1]);
    assert_eq!(gist(&program.run(1, false)), json!([["false-sharing", null, null, [8, 12], null]]));
    assert_eq!(program.saved(0, "data")[..3], [1, 0, 0]);
    program.run(1, true);
}

#[test]
fn invalidating_the_local_address_of_a_remote_store_publishes_nothing() {
    let program = Program::new(
        "const uint32_t shapes[] = {1, 16}, offsets[] = {0, 0};
         if (rank == 0) {
             argtape_store_i32(next_data, 0, 5); argtape_cacheinvalid(fixed ? next_data : data, shapes, offsets);
             argtape_fence(); SIGNAL;
         } else { AWAIT(1); out[0] = argtape_load_i32(data, 0); }",
        &[1],
    );
    let found = program.run(2, false);
    assert_eq!(gist(&found), json!([["signal-before-data", 0, 1, [0, 4], "cacheinvalid"]]));
    assert!(found[0]["message"].as_str().unwrap().contains("names another rank's window"));
    assert_eq!(program.saved(1, "out")[0], 0);
    program.run(2, true);
    assert_eq!(program.saved(1, "out")[0], 5);
}

#[test]
fn a_region_invalidation_acts_on_its_first_line_only() {
    let program = Program::new(
        "const uint32_t shapes[] = {4, 16}, offsets[] = {2, 0};
         if (rank == 0) {
             EACH(64) argtape_store_i32(data, 32 + i, values[i]);
             if (fixed) argtape_cacheinvalid_all(); else argtape_cacheinvalid(data, shapes, offsets);
             argtape_fence(); SIGNAL;
         } else { AWAIT(1); argtape_get(next_data, 32, out, 64); }",
        &[1],
    );
    let found = program.run(2, false);
    assert_eq!(gist(&found), json!([["signal-before-data", 0, 1, [192, 384], "cacheinvalid"]]));
    assert!(
        found[0]["message"].as_str().unwrap().contains("cacheinvalid(tensor, shapes, offsets) acts only")
    );
    assert_eq!(program.saved(1, "out"), [hundreds(16), vec![0; 48]].concat());
    program.run(2, true);
}

#[test]
fn a_line_that_this_task_cached_gives_a_stale_read_and_one_of_the_task_before_does_not() {
    let sender = "if (rank == 0) { if (step == 0) { argtape_put(next_data, 0, values, 1, ARGTAPE_SET); argtape_fence(); SIGNAL; } }";
    let read = "AWAIT(1); if (fixed) argtape_cacheinvalid_all(); out[0] = argtape_load_i32(data, 0);";
    let same_task =
        Program::new(&format!("{sender} else {{ usleep(20000); argtape_load_i32(data, 1); {read} }}"), &[1]);
    let next_task = Program::new(
        &format!("{sender} else if (step == 0) argtape_load_i32(data, 1); else {{ {read} }}"),
        &[1, 1],
    );
    assert_eq!(gist(&same_task.run(2, false)), json!([["stale-read", 1, 0, [0, 4], "cacheinvalid"]]));
    assert_eq!(same_task.saved(1, "out")[0], 0);
    same_task.run(2, true);
    assert_eq!(same_task.saved(1, "out")[0], 100);
    next_task.dir.run("run scene.toml --ranks 2 -o job --save saved", 0);
    assert_eq!((findings(&next_task.dir, "job", 0), next_task.saved(1, "out")[0]), (vec![], 100));
}

#[test]
fn a_signal_that_is_zeroed_after_it_came_hangs_its_wait() {
    let program = Program::new(
        "if (rank == 0) { SIGNAL; argtape_notify(next_flags, 1, 1, ARGTAPE_SET); }
         else { argtape_wait(flags, 1, 1, ARGTAPE_EQ); if (!fixed) ARGTAPE_DATA(int32_t, flags)[0] = 0; AWAIT(1); }",
        &[1],
    );
    let stop = &program.dir.json("run scene.toml --ranks 2 -o job", 1)["stop"];
    assert_eq!((&stop["kind"], &stop["rank"]), (&json!("deadlock"), &json!(1)));
    let message = stop["message"].as_str().unwrap();
    assert!(
        message.ends_with("waits for rank 0 to make flags[0] >= 1 (it holds 0); rank 0 has finished"),
        "{message}"
    );
    program.run(2, true);
}

#[test]
fn a_signal_that_is_kept_from_an_earlier_request_lets_the_read_come_early() {
    let program = Program::new(
        "if (rank == 0) {
             argtape_put(next_data, 16 * step, values, 1, ARGTAPE_SET); argtape_fence(); SIGNAL;
         } else { AWAIT(fixed ? step + 1 : 1); argtape_get(data, 16 * step, out + step, 1); }",
        &[1, 1],
    );
    assert_eq!(gist(&program.run(2, false)), json!([["stale-signal", 1, 0, [64, 68], null]]));
    let early = program.saved(1, "out")[..2].to_vec();
    program.run(2, true);
    assert_eq!(program.saved(1, "out")[..2], [100, 100]);
    assert_eq!(early, [100, 0]);
}

#[test]
fn signals_that_publish_nothing_barriers_and_polling_are_no_findings() {
    let programs = [
        ("argtape_put(next_data, 0, values, 4, ARGTAPE_SET); argtape_notify(next_flags, 1, 1, ARGTAPE_ADD);
          argtape_fence(); SIGNAL; AWAIT(1); argtape_get(data, 0, out, 4);", 1),
        ("argtape_put(next_data, block, values + block, 1, ARGTAPE_SET); argtape_fence(); argtape_barrier();
          if (block == 0) { SIGNAL; AWAIT(1); } argtape_barrier(); out[block] = argtape_load_i32(data, block);", 4),
        ("argtape_put(next_data, 0, values, 4, ARGTAPE_ADD); argtape_fence(); SIGNAL;
          do argtape_cacheinvalid_all(); while (!argtape_load_i32(flags, 0));
          argtape_get(data, 0, out, 4);", 1),
    ];
    for (body, blocks) in programs {
        let program = Program::new(body, &[blocks]);
        assert_eq!(program.run(3, true), Vec::<Value>::new());
        assert_eq!(program.saved(2, "out")[..4], hundreds(4), "{body}");
    }
}

#[test]
fn a_signal_that_is_set_before_the_run_is_a_finding_if_it_stands_for_data_and_none_if_it_is_a_credit() {
    let preset = "if (!fixed) ARGTAPE_DATA(int32_t, flags)[0] = 1;";
    let send = "argtape_put(next_data, 0, values, 2, ARGTAPE_SET); argtape_fence(); SIGNAL;";
    for (read, bytes) in [("argtape_get(data, 1, out, 1);", [4, 8]), ("out[0] = plain[1];", [0, 8])] {
        let program =
            Program::new(&format!("if (rank == 0) {{ {send} }} else {{ {preset} AWAIT(1); {read} }}"), &[1]);
        assert_eq!(gist(&program.run(2, false)), json!([["stale-signal", 1, 0, bytes, null]]));
        program.run(2, true);
    }
    // Rank 0 starts with one credit, and rank 1 gives one back for each message that it has read.
    let credits = format!(
        "if (rank == 0) {{ if (step == 0) ARGTAPE_DATA(int32_t, flags)[0] = 1; AWAIT(step + 1); {send} }}
         else {{ AWAIT(step + 1); argtape_get(data, 0, out, 2); SIGNAL; }}"
    );
    Program::new(&credits, &[1, 1, 1]).run(2, true);
}

#[test]
fn a_deadlock_names_the_rank_that_never_came() {
    let program = Program::new(
        "if (rank == 2) return;
         EACH(4) if (i != rank) { argtape_tensor to = argtape_peer(flags, i); argtape_notify(&to, rank, 1, ARGTAPE_ADD); }
         EACH(4) if (i != rank) argtape_wait(flags, i, 1, ARGTAPE_GE);",
        &[1],
    );
    program.dir.run("run scene.toml --ranks 4 -o job", 1);
    let found = findings(&program.dir, "job", 1);
    let named = found.iter().map(|it| json!([it["rank"], it["waits_for"], it["finished"]]));
    assert!(named.eq([0, 1, 3].map(|rank| json!([rank, [2], [2]]))), "{found:#?}");
}

#[test]
fn diff_names_the_sender_that_lacks_a_fence_and_not_its_reader() {
    for read in ["argtape_get(data, 0, out, 4);", "EACH(4) out[i] = plain[i];"] {
        let send = "argtape_put(next_data, 0, values, 4, ARGTAPE_SET); if (SAFE) argtape_fence(); SIGNAL;";
        let program = Program::new(&format!("if (rank == 0) {{ {send} }} else {{ AWAIT(1); {read} }}"), &[1]);
        program.dir.run("run scene.toml --ranks 2 -o bad --cflags -DSAFE=0", 0);
        program.dir.run("run scene.toml --ranks 2 -o good --cflags -DSAFE=1", 0);
        for pair in ["bad good", "good bad"] {
            let diff = program.dir.json(&format!("diff {pair}"), 1);
            assert_eq!((&diff["first"]["rank"], diff["causes"].as_array().unwrap().len()), (&json!(0), 1));
            assert!(diff["first"]["message"].as_str().unwrap().contains("a fence is missing"), "{diff}");
        }
    }
}

#[test]
fn views_in_one_cache_line_get_one_note_unless_they_are_ordered_or_the_same() {
    let dir = sandbox!();
    dir.write("k.c", "#include <argtape.h>\nARGTAPE_KERNEL(a) { (void)a; }\n");
    for (step, more, notes) in
        [(1, "", 1), (15, "", 1), (16, "", 0), (0, "", 0), (1, r#", { inout = "turn" }"#, 0)]
    {
        let task = |at| {
            format!(
                "[[task]]\nkernel = 0\nargs = [{{ out = \"x\", offset = {}, shape = [1] }}{more}]\n",
                at * step
            )
        };
        let buffers = r#"buffer = [{ name = "x", dtype = "int32", shape = [128] }, { name = "turn", dtype = "int32", shape = [1] }]"#;
        let tasks: String = (0..8).map(task).collect();
        dir.write("scene.toml", format!("{buffers}\nkernel = [{{ id = 0, source = \"k.c\" }}]\n{tasks}"));
        dir.run("run scene.toml -o run.tape --force", 0);
        let check = dir.json("check run.tape", 0);
        let found = check["notes"].as_array().unwrap().iter().filter(|note| note["kind"] == "false-sharing");
        assert_eq!(found.count(), notes, "{step}{more}");
    }
}

#[test]
fn a_signal_that_sets_undoes_the_signal_of_another_rank_in_its_line() {
    let program = Program::new(
        "const argtape_tensor root = argtape_peer(data, 0); int apart = fixed ? 16 : 1;
         if (rank > 0) argtape_notify(&root, (rank - 1) * apart, 1, ARGTAPE_SET);
         else { argtape_wait(data, apart, 1, ARGTAPE_EQ); argtape_get(data, 0, out, 1); }",
        &[1],
    );
    let found = program.run(3, false);
    assert_eq!((found.len(), &found[0]["kind"]), (1, &json!("false-sharing")));
    assert_eq!(program.saved(0, "out")[0], 0);
    program.run(3, true);
    assert_eq!(program.saved(0, "out")[0], 1);
}

#[test]
fn signals_in_one_line_are_safe_if_they_add_or_take_turns() {
    for (update, turn) in [("ARGTAPE_ADD", ""), ("ARGTAPE_SET", "if (rank == 2) AWAIT(1);")] {
        let body = format!(
            "const argtape_tensor root = argtape_peer(data, 0); {turn}
             if (rank > 0) argtape_notify(&root, rank, 1, {update});
             if (rank == 1) SIGNAL;
             if (rank == 0) {{ argtape_wait(data, 2, 1, ARGTAPE_EQ); argtape_wait(data, 1, 1, ARGTAPE_EQ); }}"
        );
        assert!(Program::new(&body, &[1]).run(3, true).is_empty());
    }
}
