//! `hash` in BLAKE2's tree mode, against trees that are built whole, a level at a time.

use baostream_harness::{Program, baostream, data};

#[derive(Debug, Clone, Copy)]
struct Tree {
    algo: &'static str,
    fanout: usize,
    leaf: usize,
    depth: usize,
    inner: usize,
    length: usize,
    /// Whether it has a key, a salt and a personalisation.
    keyed: bool,
}

const DEFAULT: Tree = Tree {
    algo: "blake2b",
    fanout: 2,
    leaf: 4096,
    depth: 255,
    inner: 64,
    length: 64,
    keyed: false,
};

impl Tree {
    fn flags(self) -> String {
        let Self { algo, fanout, leaf, depth, inner, length, keyed } = self;
        let key = if keyed { "--key-file key --salt 73616c74 --personal me" } else { "" };
        format!(
            "--algo {algo} --fanout {fanout} --leaf-size {leaf} --max-depth {depth} \
             --inner-length {inner} --length {} {key}",
            length * 8
        )
    }

    fn node(self, bytes: &[u8], depth: usize, offset: usize, last: bool, length: usize) -> Vec<u8> {
        macro_rules! hash {
            ($library:ident) => {{
                let mut params = $library::Params::new();
                if self.keyed {
                    params.key(b"secret").salt(b"salt").personal(b"me");
                }
                params.fanout(self.fanout as u8).max_depth(self.depth as u8);
                params.max_leaf_length(self.leaf as u32).inner_hash_length(self.inner);
                params.node_depth(depth as u8).node_offset(offset as u64).last_node(last);
                params.hash_length(length).hash(bytes).as_bytes().to_vec()
            }};
        }
        if self.algo == "blake2b" { hash!(blake2b_simd) } else { hash!(blake2s_simd) }
    }

    fn hash(self, input: &[u8]) -> String {
        let (mut bytes, mut span) = (input.to_vec(), self.leaf);
        for depth in 0.. {
            if depth > 0 && (self.fanout == 0 || depth + 1 == self.depth || bytes.len() <= span) {
                bytes = self.node(&bytes, depth, 0, true, self.length);
                break;
            }
            let count = bytes.len().div_ceil(span).max(1);
            let hashes = (0..count).flat_map(|offset| {
                let part = &bytes[offset * span..bytes.len().min((offset + 1) * span)];
                self.node(part, depth, offset, offset + 1 == count, self.inner)
            });
            (bytes, span) = (hashes.collect(), self.fanout * self.inner);
        }
        data_encoding::HEXLOWER.encode(&bytes)
    }
}

/// Trees, each with the sizes of its inputs.
fn cases() -> Vec<(Tree, Vec<usize>)> {
    let mut random = fastrand::Rng::with_seed(2);
    let mut cases = Vec::new();
    for (algo, full) in [("blake2b", 64), ("blake2s", 32)] {
        let base = Tree { algo, inner: full, length: full, ..DEFAULT };
        for fanout in [0, 2, 3, 255] {
            for depth in [2, 3, 4, 255] {
                let [inner, length] = [(); 2].map(|()| random.usize(1..=full));
                let (leaf, keyed) = ([1, 7, 64, 128, 200][random.usize(..5)], random.bool());
                let full_trees = [1, 2, 3, 4, 8, 9, 27, fanout.max(1)].map(|count| count * leaf);
                let sizes = full_trees.into_iter().flat_map(|size| [size - 1, size, size + 1]);
                let tree = Tree { fanout, depth, leaf, inner, length, keyed, ..base };
                cases.push((tree, sizes.chain([0]).collect()));
            }
        }
        // Files that are read by offsets: many tasks, several batches, and leaves read in steps.
        cases.push((base, vec![300_001]));
        cases.push((Tree { leaf: 4, fanout: 200, inner: 3, ..base }, vec![70_001]));
        cases.push((Tree { leaf: 70_000, keyed: true, ..base }, vec![140_000, 630_001]));
        cases.push((Tree { leaf: u32::MAX as usize, ..base }, vec![200_000]));
    }
    cases
}

fn folder() -> Program {
    let program = baostream!();
    program.write("key", "secret");
    program
}

fn args(flags: &str) -> Vec<&str> {
    ["hash"].into_iter().chain(flags.split_whitespace()).collect()
}

/// Writes a file for each size, and returns their names.
fn inputs(program: &Program, sizes: &[usize]) -> String {
    sizes.iter().for_each(|size| program.write(size.to_string(), data(*size)));
    sizes.iter().map(|size| format!(" {size}")).collect()
}

#[test]
fn files_and_pipes_give_the_hash_of_the_whole_tree() {
    let program = folder();
    for (tree, sizes) in cases() {
        let flags = format!("{} --no-names", tree.flags());
        let expected: Vec<_> = sizes.iter().map(|size| tree.hash(&data(*size)) + "\n").collect();
        let found = program.text(&args(&(flags.clone() + &inputs(&program, &sizes))));
        assert_eq!(found.trim(), expected.concat().trim(), "{tree:?}");
        let middle = sizes.len() / 2;
        let piped = program.pipe(&args(&flags), &data(sizes[middle]));
        assert_eq!(String::from_utf8(piped.stdout).unwrap(), expected[middle], "{tree:?}");
    }
}

#[test]
#[ignore = "needs python3"]
fn trees_built_with_hashlib_have_the_same_hash() {
    let program = folder();
    program.write("tree.py", include_str!("blake2_trees.py"));
    for (tree, sizes) in cases() {
        let Tree { algo, fanout, leaf, depth, inner, length, keyed } = tree;
        let names = inputs(&program, &sizes);
        let line =
            format!("tree.py {algo} {keyed} {fanout} {leaf} {depth} {inner} {length}{names}");
        let words: Vec<_> = line.split(' ').collect();
        let theirs = program.other("python3", &words).output().unwrap();
        assert!(theirs.status.success(), "{}", String::from_utf8_lossy(&theirs.stderr));
        assert_eq!(program.ok(&args(&(tree.flags() + &names))), theirs.stdout, "{tree:?}");
    }
}

#[test]
fn the_example_in_pythons_manual_has_its_published_hash() {
    let flags = "--algo blake2b --fanout 2 --max-depth 2 --leaf-size 4096 -l 256";
    let expected = "3ad2a9b37c6070e374c7a8c508fe20ca86b6ed54e286e93a0318e95e881db5aa  -\n";
    assert_eq!(folder().pipe(&args(flags), &[0; 6000]).stdout, expected.as_bytes());
}

#[test]
fn either_flag_turns_the_mode_on_and_the_rest_have_defaults() {
    let program = folder();
    program.write("file", data(20_000));
    let small = Tree { algo: "blake2s", inner: 32, length: 32, ..DEFAULT };
    for (flags, tree) in [
        ("--algo blake2b --fanout 3", Tree { fanout: 3, ..DEFAULT }),
        ("--algo blake2b --leaf-size 1k -l 256", Tree { leaf: 1024, length: 32, ..DEFAULT }),
        ("--algo blake2s --fanout 2 --num-threads 1", small),
    ] {
        let found = program.text(&args(&format!("{flags} --no-names file")));
        assert_eq!(found.trim(), tree.hash(&data(20_000)), "{flags}");
    }
}

#[test]
fn a_list_checks_only_with_the_same_tree_and_bytes() {
    let program = folder();
    let flags = "--algo blake2b --fanout 3 --leaf-size 100 --key-file key";
    for style in ["", "--tag -l 160"] {
        program.write("file", data(1000));
        program.write("list", program.ok(&args(&format!("{flags} {style} file"))));
        let check = |flags: &str| program.run(&args(&format!("{flags} -c list"))).status.code();
        assert_eq!(check(flags), Some(0));
        assert_eq!(check(&format!("{flags} --max-depth 254")), Some(1));
        assert_eq!(check("--algo blake2b --key-file key"), Some(1));
        program.write("file", data(999));
        assert_eq!(check(flags), Some(1));
    }
}

#[test]
fn impossible_parameters_are_refused_with_their_limits() {
    let program = folder();
    for (flags, expected) in [
        ("--fanout 2", "need --algo blake2b or --algo blake2s"),
        ("-r --leaf-size 1k", "BLAKE3's tree is fixed"),
        ("--algo blake2sp --fanout 8", "BLAKE2sp's tree is fixed"),
        ("--algo blake2b --max-depth 3", "add --fanout or --leaf-size"),
        ("--algo blake2b --inner-length 32", "add --fanout or --leaf-size"),
        ("--algo blake2b --fanout 1", "2 to 255, or 0"),
        ("--algo blake2b --fanout 256", "2 to 255, or 0"),
        ("--algo blake2b --leaf-size 0", "1 to 4294967295 bytes"),
        ("--algo blake2b --leaf-size 4G", "1 to 4294967295 bytes"),
        ("--algo blake2b --leaf-size big", "a size is a number of bytes"),
        ("--algo blake2b --fanout 2 --max-depth 1", "--max-depth is 2 to 255"),
        ("--algo blake2b --fanout 2 --max-depth 256", "--max-depth is 2 to 255"),
        ("--algo blake2b --fanout 2 --inner-length 0", "in bytes: 1 to 64"),
        ("--algo blake2s --fanout 2 --inner-length 33", "in bytes: 1 to 32"),
    ] {
        let message = program.fails(2, &args(&format!("{flags} key")));
        assert!(message.contains(expected), "{flags}: {message}");
    }
}
