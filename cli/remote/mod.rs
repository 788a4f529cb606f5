//! The commands that talk to mirrors and servers.

mod audit;
mod caching;
mod feed;
mod get;
pub mod habits;
pub mod ls;
#[cfg(target_os = "linux")]
mod mount;
mod options;
mod overview;
mod pin;
mod play;
pub mod pull;
mod push;
mod report;
mod sign;
mod target;

#[derive(clap::Subcommand)]
pub enum Command {
    Get(Box<get::Get>),
    Pin(pin::Pin),
    Ls(ls::Ls),
    Play(play::Play),
    #[cfg(target_os = "linux")]
    Mount(mount::Mount),
    Push(push::Push),
    Feed(Box<feed::Feed>),
    Audit(audit::Audit),
    Sign(sign::Sign),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let (connection, result) = match self {
            Self::Get(get) => (get.connection.clone(), get.run().await),
            Self::Pin(pin) => (pin.connection.clone(), pin.run().await),
            Self::Ls(ls) => (ls.connection.clone(), ls.run().await),
            Self::Play(play) => (play.connection.clone(), play.run().await),
            #[cfg(target_os = "linux")]
            Self::Mount(mount) => (mount.connection.clone(), mount.run().await),
            Self::Push(push) => (push.connection.clone(), push.run().await),
            Self::Feed(feed) => (feed.connection(), feed.run().await),
            Self::Audit(audit) => (audit.connection.clone(), audit.run().await),
            Self::Sign(sign) => return sign.run().await,
        };
        result.map_err(|error| connection.advise(error))
    }
}
