//! Kernels that are written for simpler, built against small stand-ins for its headers and pto-isa's.

use super::*;

const DESCRIPTOR: &str = "#include <stdint.h>
struct Tensor { uint64_t addr, bytes, owner, start; int32_t version; FIELDS; uint32_t shape[5]; };
";
const USUAL: &str = "uint32_t ndims; uint8_t dtype, manual, contiguous, space";
const COMPACT: &str = "uint8_t ndims; uint8_t dtype, manual, contiguous, space";

const CPU_STUB: &str = "#pragma once
namespace pto {
enum class SyncCoreType { AIVOnly, AICOnly, Mix };
template <SyncCoreType> inline void SYNCALL_IMPL() {}
}
";
const INSTRUCTIONS: &str = "#include \"pto/common/cpu_stub.hpp\"
namespace pto {
inline thread_local int calls;
template <SyncCoreType Cores = SyncCoreType::AIVOnly> void SYNCALL() { calls++; SYNCALL_IMPL<Cores>(); }
template <typename T> __attribute__((noinline)) void TSTORE(T *to, T value) { *to = value; }
}
";

/// A kernel as pypto lays one out.
fn generated(body: &str) -> String {
    format!(
        "#include <pto/pto-inst.hpp>\n#include \"tensor.h\"\nusing namespace pto;\n\
         static void work(Tensor *t, float *x, float *y, int block) {{\n{body}\n}}\n\
         extern \"C\" void kernel_entry(int64_t *a) {{\n    Tensor *x = (Tensor *)a[0], *y = (Tensor *)a[1];\n    \
         work(x, (float *)x->addr + x->start, (float *)y->addr + y->start, *(int *)a[48]);\n}}\n"
    )
}

fn write_simpler(sandbox: &Sandbox, root: &str) {
    let write = |name: &str, text: &str| sandbox.write(&format!("{root}/{name}"), text);
    write("build/pto-isa/include/pto/common/cpu_stub.hpp", CPU_STUB);
    write("build/pto-isa/include/pto/pto-inst.hpp", INSTRUCTIONS);
    write("src/common/task_interface/tensor.h", &DESCRIPTOR.replace("FIELDS", USUAL));
    write("src/common/host_build_graph/tensor.h", &DESCRIPTOR.replace("FIELDS", COMPACT));
    write("src/a2a3/runtime/host_build_graph/runtime/tensor.h", "#include \"host_build_graph/tensor.h\"\n");
}

#[track_caller]
fn replay(sandbox: &Sandbox, flags: &str, code: i32) -> Value {
    let mut command = sandbox.command(&format!("replay run.tape --json {flags}"));
    command.env("CXX", std::env::var_os("CXX").unwrap_or("c++".into())).env_remove("PTO_ISA_ROOT");
    Printed::expect(&mut command, code).json_lines().remove(0)
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_cpp_kernel_is_built_for_its_core_and_runtime_given_only_where_simpler_lies() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    write_simpler(&sandbox, "checkout");
    write_simpler(&sandbox, "site/simpler_setup/_assets");
    let kernel = generated(
        "#if defined(__DAV_VEC__) && defined(__CPU_SIM) && !defined(__DAV_CUBE__)\n\
         for (int i = 0; i < 100; i++) y[i] = (t->ndims + t->contiguous) * x[i];\n#endif",
    );
    // The capture says that this is a vector kernel, whatever its folder is called.
    for (source, simpler) in [("aic/k.cpp", "checkout"), ("host_build_graph/k.cpp", "site/simpler_setup")] {
        sandbox.write(source, &kernel);
        assert_eq!(
            verdicts(&replay(&sandbox, &format!("--kernel 0={source} --simpler {simpler}"), 0)),
            ["exact"]
        );
    }
}

#[test]
fn a_kernel_that_lacks_pto_isa_is_told_of_the_flag() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    for (header, is_told) in [("pto/pto-inst.hpp", true), ("mine.h", false)] {
        sandbox.write("k.c", format!("#include <{header}>\n"));
        let error = sandbox.run("replay run.tape --kernel 0=k.c", 2).stderr;
        assert!(error.contains(header) && error.contains("--simpler DIR") == is_told, "{error}");
    }
}

#[test]
fn a_folder_that_is_not_simpler_is_refused() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    sandbox.write("k.cpp", "");
    let refusal = || {
        let mut command = sandbox.command("replay run.tape --kernel 0=k.cpp --simpler .");
        Printed::expect(command.env_remove("PTO_ISA_ROOT"), 2).stderr
    };
    assert!(refusal().contains("neither a checkout of simpler"));
    sandbox.write("src/common/any.h", "");
    assert!(refusal().contains("build/pto-isa: pto-isa is not there"));
}

#[test]
#[ignore = "needs a C++ compiler"]
#[cfg(target_arch = "x86_64")]
fn a_generated_cpp_kernel_has_its_own_line_and_the_python_one() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    write_simpler(&sandbox, "checkout");
    let body = "    for (int i = 0; i < 100; i++) {\n        TSTORE(y + i, 2 * x[i]);\n    }\n    TSTORE(y + 9, 1.0f);";
    sandbox.write("out/kernels/aiv/work.cpp", generated(body));
    let operations = "pto.tstore ins(%0) outs(%1) loc(\"model.py\":40:9)\npto.tstore ins(%2) outs(%1) loc(\"model.py\":41:9)";
    sandbox.write("out/ptoas/work.pto", format!("module {{\nfunc.func @work() {{\n{operations}\n}}\n}}\n"));
    let found = &replay(&sandbox, "--kernel 0=out/kernels/aiv/work.cpp --simpler checkout", 1)["first_bad"];
    assert_eq!(found["source"], serde_json::json!({ "file": "out/kernels/aiv/work.cpp", "line": 8 }));
    assert_eq!(found["python_source"], serde_json::json!({ "file": "model.py", "line": 41 }));
    assert_eq!(found["backtrace"][0]["function"], "pto::TSTORE");
}

/// Each of four blocks writes its element, and then reads its neighbour's.
fn recorded_with_a_barrier() -> Sandbox {
    let body = "Y[block] = X[block]; argtape_barrier(); Y[4 + block] = Y[(block + 1) % 4];";
    recorded(&[body], &["blocks = 4\nargs = [{ in = \"x\" }, { inout = \"y\" }]"])
}

#[test]
#[ignore = "needs a C++ compiler"]
fn syncall_waits_in_a_cpp_source_and_is_excused_in_a_library() {
    let sandbox = recorded_with_a_barrier();
    write_simpler(&sandbox, "s");
    let body = "y[block] = x[block]; SYNCALL(); y[4 + block] = y[(block + 1) % 4];";
    sandbox.write("k.cpp", generated(body));
    assert_eq!(verdicts(&replay(&sandbox, "--kernel 0=k.cpp --simpler s", 0)), ["exact"]);
    sandbox.write("wrong.cpp", generated(&body.replace("+ 1", "+ 2")));
    assert_eq!(verdicts(&replay(&sandbox, "--kernel 0=wrong.cpp --simpler s", 1)), ["differs"]);

    let flags = "-std=c++17 -Is/build/pto-isa/include -Is/src/common/task_interface";
    build(&sandbox, "c++", &format!("{flags} k.cpp -o k.so"));
    assert_task(&replay(&sandbox, "--kernel 0=k.so", 3), 0, "not-replayable", "drops SYNCALL");
    sandbox.write("alone.cpp", generated("calls++; y[block] = y[4 + block] = 1;"));
    build(&sandbox, "c++", &format!("{flags} alone.cpp -o alone.so"));
    assert_eq!(verdicts(&replay(&sandbox, "--kernel 0=alone.so", 1)), ["differs"]);
}

#[test]
fn a_source_whose_syncall_does_not_wait_is_not_called_wrong() {
    let body = "#define SYNCALL()\nY[block] = X[block]; SYNCALL(); Y[4 + block] = Y[(block + 1) % 4];";
    assert_task(&replay_with(&recorded_with_a_barrier(), body, "", 3), 0, "not-replayable", "calls SYNCALL");
}

#[test]
fn a_library_gets_the_descriptor_that_it_was_built_for() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y, X_TO_Y]);
    for (fields, factor, code) in [(USUAL, 1, 0), (COMPACT, 1, 0), (COMPACT, 3, 1)] {
        let kernel = format!(
            "void kernel_entry(int64_t *a) {{\n struct Tensor *x = (void *)a[0], *y = (void *)a[1];\n\
             for (int i = 0; i < 100; i++)\n\
             ((float *)y->addr)[i] = {factor} * (x->ndims + x->contiguous) * ((float *)x->addr)[i];\n}}"
        );
        sandbox.write("k.c", DESCRIPTOR.replace("FIELDS", fields) + &kernel);
        build(&sandbox, "cc", "k.c -o k.so");
        assert_eq!(
            verdicts(&replay(&sandbox, "--kernel 0=k.so", code)),
            [["exact", "differs"][code as usize]; 2]
        );
    }
}

#[test]
fn a_kernel_that_defers_its_completion_has_room_for_its_conditions() {
    let body = format!(
        "struct {{ int32_t block, blocks; uint32_t *count; int32_t *error; uint64_t (*entries)[4];\n\
         uint32_t capacity; uint64_t token; }} *c = (void *)a[48];\n\
         if (c->token == UINT64_MAX || c->capacity < 1 || c->capacity > 64 || *c->count || *c->error) __builtin_trap();\n\
         while (*c->count < c->capacity) c->entries[(*c->count)++][3] = 1;\n{DOUBLE}"
    );
    assert_eq!(verdicts(&replay_with(&recorded(&[DOUBLE], &[X_TO_Y]), &body, "", 0)), ["exact"]);
}
