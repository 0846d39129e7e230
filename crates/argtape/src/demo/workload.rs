//! Paged attention as a scene.

use std::hash::{DefaultHasher, Hash, Hasher};

pub(super) const SEQUENCES: usize = 12;
pub(super) const HEADS: usize = 8;
pub(super) const WIDTH: usize = 32;
/// Keys in a block of the cache.
pub(super) const BLOCK: usize = 16;
const MAX_BLOCKS: usize = 10;
const CACHE_BLOCKS: usize = SEQUENCES * MAX_BLOCKS;
pub(super) const OUTPUT_SHAPE: [u64; 3] = [SEQUENCES as u64, HEADS as u64, WIDTH as u64];

const SOFTMAX: &str = include_str!("kernels/softmax.c");

/// Each kernel file's name and text.
pub(super) fn kernel_files() -> [(&'static str, String); 5] {
    // As a loop that takes keys in pairs would: the odd one at the end of a sequence is masked too.
    let buggy = SOFTMAX.replace("key >= valid;", "key >= valid / 2 * 2;");
    [
        ("qk.c", include_str!("kernels/qk.c").into()),
        ("softmax.c", SOFTMAX.into()),
        ("softmax-bug.c", buggy),
        ("pv.c", include_str!("kernels/pv.c").into()),
        ("update.c", include_str!("kernels/update.c").into()),
    ]
}

/// Sequences of uneven lengths, whose blocks lie scattered over one cache.
pub(super) struct Workload {
    seed: u32,
    lengths: Vec<usize>,
    /// For each sequence, `MAX_BLOCKS` blocks of the cache.
    block_table: Vec<usize>,
}

impl Workload {
    pub fn new(seed: u32) -> Self {
        let random = |what: &str, index: usize| {
            let mut hasher = DefaultHasher::new();
            (seed, what, index as u64).hash(&mut hasher);
            hasher.finish()
        };
        let mut lengths: Vec<usize> = (0..SEQUENCES)
            .map(|sequence| 3 * BLOCK + random("length", sequence) as usize % ((MAX_BLOCKS - 3) * BLOCK))
            .collect();
        // Whatever the seed, some sequence meets the bug.
        lengths[SEQUENCES - 1] |= 1;
        let mut block_table: Vec<usize> = (0..CACHE_BLOCKS).collect();
        block_table.sort_by_key(|&block| random("block", block));
        Self { seed, lengths, block_table }
    }

    /// The scene's text, with `softmax` as the softmax kernel's file.
    pub fn scene(&self, softmax: &str) -> String {
        let mut parts = vec![format!(
            "# Paged attention over {SEQUENCES} sequences: four tasks for each block of {BLOCK} keys.\n"
        )];
        let kernels = [
            ("qk", "aic", "qk.c"),
            ("softmax", "aiv", softmax),
            ("pv", "aic", "pv.c"),
            ("update", "aiv", "update.c"),
        ];
        for (id, (name, core, file)) in kernels.into_iter().enumerate() {
            parts.push(format!(
                "[[kernel]]\nid = {id}\nname = \"{name}\"\ncore = \"{core}\"\nsource = \"kernels/{file}\"\n"
            ));
        }
        let blocks = self.blocks();
        let seed = |buffer: u64| format!("seed = {}\n", u64::from(self.seed) * 3 + buffer);
        let buffers: [(&str, &str, &[usize], String); 13] = [
            ("query", "float32", &[SEQUENCES, HEADS, WIDTH], seed(0)),
            ("key_cache", "float32", &[CACHE_BLOCKS, BLOCK, WIDTH], seed(1)),
            ("value_cache", "float32", &[CACHE_BLOCKS, BLOCK, WIDTH], seed(2)),
            ("block_table", "int32", &[SEQUENCES, MAX_BLOCKS], format!("values = {:?}\n", self.block_table)),
            ("context_lens", "int32", &[SEQUENCES], format!("values = {:?}\n", self.lengths)),
            ("scores", "float32", &[blocks.len(), HEADS, BLOCK], String::new()),
            ("weights", "float32", &[blocks.len(), HEADS, BLOCK], String::new()),
            ("maxima", "float32", &[blocks.len(), HEADS], String::new()),
            ("sums", "float32", &[blocks.len(), HEADS], String::new()),
            ("partial", "float32", &[blocks.len(), HEADS, WIDTH], String::new()),
            ("running_max", "float32", &[SEQUENCES, HEADS], String::new()),
            ("running_sum", "float32", &[SEQUENCES, HEADS], String::new()),
            ("out", "float32", &[SEQUENCES, HEADS, WIDTH], String::new()),
        ];
        for (name, dtype, shape, contents) in buffers {
            parts.push(format!(
                "[[buffer]]\nname = \"{name}\"\ndtype = \"{dtype}\"\nshape = {shape:?}\n{contents}"
            ));
        }
        parts.extend(
            blocks.into_iter().enumerate().flat_map(|(step, (sequence, block))| {
                tasks(step, sequence, block, self.valid(sequence, block))
            }),
        );
        parts.join("\n")
    }

    /// Each block of keys, as its sequence and its number there.
    pub fn blocks(&self) -> Vec<(usize, usize)> {
        let of =
            |sequence: usize| (0..self.lengths[sequence].div_ceil(BLOCK)).map(move |block| (sequence, block));
        (0..SEQUENCES).flat_map(of).collect()
    }

    /// How many of a block's keys are in use.
    pub fn valid(&self, sequence: usize, block: usize) -> usize {
        (self.lengths[sequence] - block * BLOCK).min(BLOCK)
    }

    /// Where a block starts in either cache.
    pub fn start(&self, sequence: usize, block: usize) -> usize {
        self.block_table[sequence * MAX_BLOCKS + block] * BLOCK * WIDTH
    }
}

/// The four tasks of block `block` of `sequence`, which is number `step` of all blocks and has `valid` keys.
fn tasks(step: usize, sequence: usize, block: usize, valid: usize) -> [String; 4] {
    let part = |role: &str, buffer: &str, index: usize, shape: &[usize]| {
        format!(
            "{role} = \"{buffer}\", offset = {}, shape = {shape:?}",
            index * shape.iter().product::<usize>()
        )
    };
    let task = |kernel: &str, args: &[String]| {
        let lines: Vec<String> = args.iter().map(|arg| format!("  {{ {arg} }},\n")).collect();
        format!("[[task]]\nkernel = \"{kernel}\"\nargs = [\n{}]\n", lines.concat())
    };
    let entry = || part("in", "block_table", sequence * MAX_BLOCKS + block, &[1]);
    let tile = |role, buffer| part(role, buffer, step, &[HEADS, BLOCK]);
    let column = |role, buffer| part(role, buffer, step, &[HEADS]);
    let partial = |role| part(role, "partial", step, &[HEADS, WIDTH]);
    let running = |buffer| part("inout", buffer, sequence, &[HEADS]);
    let block = || format!("scalar = {block}, dtype = \"int32\"");
    let scale = format!("scalar = {}, dtype = \"float32\"", (WIDTH as f32).sqrt().recip());
    let query = part("in", "query", sequence, &[HEADS, WIDTH]);
    let length = part("in", "context_lens", sequence, &[1]);
    let out = part("inout", "out", sequence, &[HEADS, WIDTH]);
    [
        task("qk", &[query, "in = \"key_cache\"".into(), entry(), tile("out", "scores")]),
        task(
            "softmax",
            &[
                format!(
                    "in = \"scores\", offset = {}, shape = [{HEADS}, {valid}], strides = [{BLOCK}, 1]",
                    step * HEADS * BLOCK
                ),
                length,
                tile("out", "weights"),
                column("out", "maxima"),
                column("out", "sums"),
                block(),
                scale,
            ],
        ),
        task("pv", &[tile("in", "weights"), "in = \"value_cache\"".into(), entry(), partial("out")]),
        task(
            "update",
            &[
                column("in", "maxima"),
                column("in", "sums"),
                partial("in"),
                running("running_max"),
                running("running_sum"),
                out,
                block(),
            ],
        ),
    ]
}
