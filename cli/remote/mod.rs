//! The commands that talk to mirrors and servers.

mod audit;
mod get;
mod options;
mod play;
mod push;
mod report;
mod sign;

#[derive(clap::Subcommand)]
pub enum Command {
    Get(get::Get),
    Play(play::Play),
    Push(push::Push),
    Audit(audit::Audit),
    Sign(sign::Sign),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Get(get) => get.run().await,
            Self::Play(play) => play.run().await,
            Self::Push(push) => push.run().await,
            Self::Audit(audit) => audit.run().await,
            Self::Sign(sign) => sign.run(),
        }
    }
}
