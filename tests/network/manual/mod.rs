//! The manual's commands, and the help that the binary carries.

#[cfg(unix)]
mod coverage;
#[cfg(unix)]
mod examples;
#[cfg(unix)]
mod programs;

use crate::*;
use std::process::Command;

/// A fenced block of the README or the manual.
pub struct Block {
    /// Its page: a name in `docs/`, or else a path from the top.
    pub page: String,
    pub language: String,
    pub code: String,
}

impl Block {
    pub fn is(&self, page: &str, start: &str) -> bool {
        self.page == page && self.code.starts_with(start)
    }
}

pub fn blocks() -> Vec<Block> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = files_under(&root.join("docs"));
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.extend([root.join("README.md"), root.join("web/README.md")]);
    let mut blocks = Vec::new();
    for path in pages {
        let name = path.strip_prefix(root).unwrap().to_str().unwrap().trim_start_matches("docs/");
        for fenced in std::fs::read_to_string(&path).unwrap().split("```").skip(1).step_by(2) {
            let (language, code) = fenced.split_once('\n').unwrap();
            blocks.push(Block { page: name.into(), language: language.into(), code: code.into() });
        }
    }
    blocks
}

/// The code of the block of `page` that starts so.
pub fn block(page: &str, start: &str) -> String {
    let found = blocks().into_iter().find(|block| block.is(page, start));
    found.unwrap_or_else(|| panic!("no block of {page} starts with {start:?}")).code
}

/// `$PATH`, with `baostream` first on it.
pub fn path_with_baostream() -> String {
    let folder = Path::new(env!("CARGO_BIN_EXE_baostream")).parent().unwrap();
    format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())
}

/// Runs `script` until a command fails, with `baostream` on its path.
pub fn shell(program: &Program, script: &str) -> Command {
    let mut command = program.other("timeout", &["300", "bash", "-e", "-c", script]);
    command.env("PATH", path_with_baostream());
    command
}

/// The commands that `--help` lists after the words `parents`.
pub fn commands(program: &Program, parents: &[&str]) -> Vec<String> {
    let help = program.text(&[parents, &["--help"]].concat());
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    list.take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .map(String::from)
        .collect()
}

#[test]
fn every_command_has_examples_a_man_page_completions_and_a_reference() {
    let program = baostream!();
    program.ok(&["man", "pages"]);
    let completions = program.text(&["completions", "bash"]);
    let commands = commands(&program, &[]);
    assert!(commands.len() >= 14 && commands[..4] == ["get", "pin", "serve", "publish"]);
    for command in &commands {
        assert!(program.text(&[command, "--help"]).contains("Example"), "{command}");
        assert!(
            program.path(format!("pages/baostream-{command}.1")).exists()
                && completions.contains(command)
        );
        assert!(
            include_str!("../../../docs/commands.md").contains(&format!("`{command}")),
            "{command}"
        );
    }
}

#[test]
fn every_server_option_is_a_variable_and_in_the_reference() {
    let help = baostream!().text(&["serve", "--help"]);
    let options = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    for option in options.filter(|name| *name != "help") {
        assert!(
            help.contains(&format!("BAOSTREAM_{}", option.to_uppercase().replace('-', "_"))),
            "{option}"
        );
        assert!(
            include_str!("../../../docs/commands.md").contains(&format!("`--{option}")),
            "{option}"
        );
    }
}
