//! Shell completions and man pages, made from the commands' own help.

use crate::output;
use anyhow::Context;
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  baostream completions bash > ~/.local/share/bash-completion/completions/baostream
  baostream completions fish > ~/.config/fish/completions/baostream.fish")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page, or write one for each command
    #[command(after_help = "\
Examples:
  baostream man | man -l -
  baostream man ~/.local/share/man/man1")]
    Man {
        /// The folder to write baostream.1, baostream-get.1 and the others to
        folder: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        let (mut command, mut text) =
            (crate::command().version(env!("CARGO_PKG_VERSION")), Vec::new());
        match self {
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut command, "baostream", &mut text)
            }
            Self::Man { folder: None } => clap_mangen::Man::new(command).render(&mut text)?,
            Self::Man { folder: Some(folder) } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(command, &folder))
                .with_context(|| format!("cannot write to {folder:?}"))?,
        }
        Ok(output::data().write_all(&text)?)
    }
}
