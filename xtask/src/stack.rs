//! The device half's code size and stack use, read from an aarch64 program's machine code.

use std::collections::BTreeMap;
use std::path::Path;

use crate::Result;
use crate::shell::{self, command};

/// Prints both, for the functions that the C API reaches in `program`.
pub fn report(program: &Path) -> Result {
    let listing = shell::output(command("aarch64-linux-gnu-objdump", "-d --no-show-raw-insn").arg(program))?;
    let functions = functions(&listing);
    let calls = || functions.keys().filter(|name| name.starts_with("argtape_device_"));
    let mut reached = BTreeMap::new();
    println!("stack in bytes, without the runtime's own functions and memcpy:");
    for call in calls() {
        println!("  {:6}  {call}", stack(&functions, call, &mut reached)?);
    }
    println!("code: {} bytes", reached.keys().map(|name| functions[name].code).sum::<u64>());
    Ok(())
}

#[derive(Default)]
struct Function<'a> {
    code: u64,
    /// All that it takes from the stack, on any path.
    frame: u64,
    callees: Vec<&'a str>,
    /// It moves the stack pointer by an amount that its instructions do not spell.
    unbounded: bool,
}

fn number(operand: &str) -> Option<u64> {
    let digits = operand.trim_matches(['#', '-', ']', '!']);
    digits.strip_prefix("0x").map_or(digits.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok())
}

/// Reads objdump's disassembly.
fn functions(listing: &str) -> BTreeMap<&str, Function<'_>> {
    let mut functions = BTreeMap::new();
    for text in listing.split("\n\n") {
        let mut lines = text.lines();
        let Some((_, name)) = lines.next().and_then(|line| line.strip_suffix(">:")?.split_once('<')) else {
            continue;
        };
        let mut function = Function::default();
        for line in lines {
            function.code += 4;
            let words: Vec<&str> = line.split([' ', '\t', ',']).filter(|word| !word.is_empty()).collect();
            let taken = match words[1..] {
                ["sub", "sp", "sp", pages, "lsl", "#12"] => number(pages).map(|pages| pages << 12),
                ["sub", "sp", "sp", bytes] => number(bytes),
                [.., "[sp", bytes] if bytes.ends_with('!') => number(bytes),
                // A frame that is aligned, or probed in a loop, has its end worked out first.
                ["sub", _, "sp", pages, "lsl", "#12"] => number(pages).map(|pages| pages << 12),
                ["sub", _, "sp", bytes] => number(bytes),
                ["and", "sp", _, mask] => number(mask).map(u64::wrapping_neg),
                [jump, .., target] if jump == "bl" || jump == "b" || jump.starts_with("b.") => {
                    let callee = target.trim_matches(['<', '>']);
                    if target.starts_with('<') && !callee.contains('+') {
                        function.callees.push(callee);
                    }
                    Some(0)
                }
                _ => Some(0),
            };
            function.frame += taken.unwrap_or(0);
            function.unbounded |= taken.is_none();
        }
        functions.insert(name, function);
    }
    functions
}

/// The most stack that a call of `name` takes. `known` holds `None` for the calls under way.
fn stack<'a>(
    functions: &BTreeMap<&'a str, Function<'a>>,
    name: &'a str,
    known: &mut BTreeMap<&'a str, Option<u64>>,
) -> Result<u64> {
    if ["memcpy", "memmove", "memset", "memcmp", "bcmp"].contains(&name) {
        return Ok(0);
    }
    if let Some(bytes) = known.get(name) {
        return Ok(bytes.ok_or(format!("{name} is recursive, so its stack has no bound"))?);
    }
    let function = functions.get(name).filter(|function| !function.unbounded);
    let function = function.ok_or(format!("the stack of {name} cannot be told from its code"))?;
    known.insert(name, None);
    let mut deepest = 0;
    for callee in &function.callees {
        deepest = deepest.max(stack(functions, callee, known)?);
    }
    known.insert(name, Some(function.frame + deepest));
    Ok(function.frame + deepest)
}

#[test]
fn a_calls_stack_is_its_frame_and_its_deepest_callees() {
    let listing = "0 <top>:\n 0:\tstp\tx29, x30, [sp, #-32]!\n 4:\tsub\tsp, sp, #0x1, lsl #12\n 8:\tbl\t20 <small>\n \
                   c:\tb.ne\t4 <top+0x4>\n 10:\tb\t30 <large>\n\n20 <small>:\n 20:\tsub\tsp, sp, #0x10\n\n\
                   30 <large>:\n 30:\tsub\tsp, sp, #0x40\n\n40 <again>:\n 40:\tbl\t40 <again>\n\n\
                   50 <alloca>:\n 50:\tsub\tsp, sp, x0\n";
    let depth = |name| stack(&functions(listing), name, &mut BTreeMap::new()).ok();
    assert_eq!([depth("top"), depth("again"), depth("alloca")], [Some(32 + 4096 + 64), None, None]);
}
