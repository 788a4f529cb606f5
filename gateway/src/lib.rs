//! A server with the client as its source, so that any program reads verified bytes over HTTP.
//!
//! A [`Gateway`] serves one file or folder to a program on this machine. An [`Edge`] serves
//! whatever its upstreams have, and caches it.
//!
//! ```
//! use baostream_client::Client;
//! use baostream_gateway::Gateway;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let blob = baostream_harness::data(100_000);
//! # let host = baostream_harness::Host::honest(&blob);
//! # let url = host.url();
//! # let hash = baostream_harness::hash(&blob);
//! # let stop = async {};
//! let remote = Client::new()?.remote([url.parse()?]);
//! let gateway = Gateway::for_program(&remote, hash).await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! println!("http://{}/{}", listener.local_addr()?, gateway.path());
//! gateway.serve(listener, stop).await?;
//! # Ok(()) }
//! ```

mod edge;
mod gateway;
mod videos;

pub use edge::Edge;
pub use gateway::Gateway;
pub use videos::Video;
