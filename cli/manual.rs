//! Shell completions and man pages, made from the commands' own help.

use crate::output;
use anyhow::Context;
use baostream_files::{StagedFile, create_folder};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a completion script for a shell
    #[command(after_help = "\
Examples:
  baostream completions bash > ~/.local/share/bash-completion/completions/baostream
  baostream completions fish > ~/.config/fish/completions/baostream.fish")]
    Completions {
        /// The shell that will run the script
        shell: clap_complete::Shell,
    },
    /// Print the man page, or write a man page for each command to a folder
    #[command(after_help = "\
Examples:
  baostream man | man -l -
  baostream man ~/.local/share/man/man1")]
    Man {
        /// Write baostream.1, baostream-get.1 and the other pages to this folder
        /// [default: print the main page]
        folder: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        let mut command = crate::command().version(env!("CARGO_PKG_VERSION"));
        let mut text = Vec::new();
        match self {
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut command, "baostream", &mut text)
            }
            Self::Man { folder: None } => clap_mangen::Man::new(command).render(&mut text)?,
            Self::Man { folder: Some(folder) } => {
                create_folder(&folder).with_context(|| format!("cannot make {folder:?}"))?;
                let mut command = command.disable_help_subcommand(true);
                command.build();
                return write_pages(command, &folder);
            }
        }
        Ok(output::data().write_all(&text)?)
    }
}

/// Writes the man page of `command`, and those of its subcommands.
fn write_pages(command: clap::Command, folder: &Path) -> anyhow::Result<()> {
    for subcommand in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        write_pages(subcommand.clone(), folder)?;
    }
    let page = clap_mangen::Man::new(command);
    let path = folder.join(page.get_filename());
    let write = || {
        let mut text = Vec::new();
        page.render(&mut text)?;
        let mut staged = StagedFile::create(&path)?;
        staged.file().write_all(&text)?;
        staged.commit()
    };
    write().with_context(|| format!("cannot write {path:?}"))
}
