//! No block of code comes into the README or the manual without a test that runs it, or a reason.

use super::examples::EXAMPLES;
use super::{block, blocks};

/// The languages of blocks that show data or a diagram.
const NOT_CODE: [&str; 5] = ["", "json", "mermaid", "text", "toml"];

/// Pages whose every block in one language is run, and what counts and runs those.
const WHOLE_PAGES: &[(&str, &str, &str)] = &[
    ("browser.md", "js", "web/test/media/package.test.js"),
    ("python.md", "python", "python/tests/test_manual.py"),
    ("pins.md", "python", "python/tests/test_manual.py"),
    ("README.md", "python", "python/tests/test_manual.py"),
];

/// A page, the words with which a block of it starts, and what runs that or why nothing does.
const ELSEWHERE: &[(&str, &str, &str)] = &[
    ("browser.md", "(cd web", "web/ci.sh builds it, and web/test/player/input.test.js serves it"),
    ("browser.md", "npm install", "web/test/media/package.test.js"),
    ("browser.md", "mkdir -p public/lib", "web/test/media/package.test.js"),
    ("browser.md", "<script", "web/test/media/package.test.js"),
    ("browser.md", "add_header", "web/test/media/package.test.js"),
    ("feeds.md", "ssh-keygen", "feeds/tools.rs"),
    ("feeds.md", "baostream get -r", "feeds/tools.rs"),
    ("feeds.md", "mkdir hls", "feeds/tools.rs"),
    ("feeds.md", "echo", "feeds/tools.rs"),
    ("releases.md", "ssh-keygen -t ed25519 -f root", "feeds/tools.rs"),
    ("releases.md", "ssh-keygen -t ed25519 -f ci2", "feeds/tools.rs"),
    ("releases.md", "echo", "feeds/tools.rs"),
    ("releases.md", "baostream feed show", "feeds/tools.rs"),
    ("releases.md", "baostream prune", "feeds/tools.rs"),
    (
        "updates.md",
        "baostream get",
        "it writes a partition; tests/local/file_systems/devices.rs uses loop devices",
    ),
    ("http.md", "new tus.Upload", "programs.rs"),
    ("store.md", "fn main", "programs.rs"),
    ("team.md", "location", "programs.rs"),
    ("tree.md", "use baostream_encoding", "programs.rs"),
    ("updates.md", "use baostream_store", "programs.rs"),
    ("web/README.md", "import", "it is one of browser.md's"),
    ("README.md", "cargo install", "it builds the program and runs these tests"),
    ("python.md", "pip install", "it builds the wheel, as python/ci.sh does"),
    ("operations.md", "sudo install ~", "it changes the machine; .ci/deploy.sh checks the unit"),
    ("operations.md", "sudo install -D", "it changes the machine; .ci/deploy.sh checks the unit"),
    ("operations.md", "sudo groupadd", "it changes the machine"),
    ("operations.md", "cd deploy", "it needs Docker; .ci/deploy.sh checks the compose file"),
    ("performance.md", "cargo bench", "the benchmarks take hours"),
    ("performance.md", "pip install", "it is a benchmark"),
];

#[test]
fn every_block_of_code_has_a_test_or_a_reason() {
    let mut blocks = blocks();
    blocks.retain(|block| !NOT_CODE.contains(&block.language.as_str()));
    for (page, language, _) in WHOLE_PAGES {
        blocks.retain(|block| block.page != *page || block.language != *language);
    }
    let run_here = EXAMPLES.iter().map(|(page, start, ..)| (page, start));
    let elsewhere = ELSEWHERE.iter().map(|(page, start, _)| (page, start));
    for (page, start) in run_here.chain(elsewhere) {
        let count = blocks.extract_if(.., |block| block.is(page, start)).count();
        assert_eq!(count, 1, "blocks of {page} that start with {start:?}");
    }
    if let Some(block) = blocks.first() {
        panic!("nothing runs this block of {}:\n{}", block.page, block.code);
    }
}

#[test]
fn the_npm_packages_example_is_one_of_the_guides() {
    let example = block("web/README.md", "import");
    assert_eq!(block("browser.md", &example), example);
}
