//! The README's commands, and the help that the binary carries.

use crate::*;

/// Runs the README's block of examples, with a free port and a real hash.
#[test]
fn the_readmes_commands_work() {
    let readme = include_str!("../../README.md");
    let lines = readme.lines().filter_map(|line| {
        let line = line.split("  #").next().unwrap();
        line.strip_prefix("baostream ").or(line.strip_prefix("cargo run --release -- "))
    });
    let (program, movie) = (baostream!(), data(3 * MIB));
    program.write("movie.mp4", &movie);
    let (mut server, mut count) = (None::<Running>, 0);
    for line in lines {
        let line = line.replace("HASH", &baostream_harness::hash(&movie).to_hex());
        let line = server.iter().fold(line, |line, server| line.replace("URL", &server.url));
        let words = shell_words::split(&line).unwrap();
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["serve", ref rest @ ..] => server = Some(program.serve(rest)),
            ["play", url, "--player", _] => {
                assert!(
                    fetch(&Running::start(&mut program.command(&["play", url])).url)
                        .bytes()
                        .unwrap()
                        == movie
                );
            }
            ref args => drop(program.ok(args)),
        }
        count += 1;
    }
    assert!(count >= 6 && program.read("copy.mp4") == movie);
}

#[test]
fn every_command_has_examples_a_man_page_completions_and_a_reference() {
    let program = baostream!();
    program.ok(&["man", "pages"]);
    let (help, completions) = (program.text(&["--help"]), program.text(&["completions", "bash"]));
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<_> = commands
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.len() >= 14);
    for command in commands {
        assert!(program.text(&[command, "--help"]).contains("Example"), "{command}");
        assert!(
            program.path(format!("pages/baostream-{command}.1")).exists()
                && completions.contains(command)
        );
        assert!(
            include_str!("../../docs/commands.md").contains(&format!("`{command}")),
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
            include_str!("../../docs/commands.md").contains(&format!("`--{option}")),
            "{option}"
        );
    }
}
