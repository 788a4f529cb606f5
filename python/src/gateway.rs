//! The server on loopback, with the client as its source.

use crate::arguments;
use crate::process::Owned;
use crate::remote::Remote;
use crate::wait::wait;
use baostream_client::{Error, MemoryCache};
use pyo3::prelude::*;
use socket2::{SockRef, Socket};
use std::net::{Ipv4Addr, Shutdown};
use std::{io, sync::Arc};
use tokio::{net::TcpListener, sync::oneshot, task::JoinHandle};

/// It serves until it is closed or dropped.
#[pyclass(module = "baostream._native")]
pub struct Gateway {
    #[pyo3(get)]
    url: String,
    running: Owned<Option<Running>>,
}

struct Running {
    stop: oneshot::Sender<()>,
    server: JoinHandle<Result<(), Error>>,
    listener: Socket,
}

#[pymethods]
impl Gateway {
    #[new]
    fn new(py: Python<'_>, mirrors: &Remote, hash: &str, cache: u64) -> PyResult<Self> {
        let hash = arguments::hash(hash)?;
        let mut remote = mirrors.named()?.clone();
        if !mirrors.has_store {
            remote = remote.with_cache(Arc::new(MemoryCache::new(cache)));
        }
        wait(py, async {
            let gateway = baostream_gateway::Gateway::for_program(&remote, hash).await?;
            let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let url = format!("http://{}/{}", socket.local_addr()?, gateway.path());
            let (listener, (stop, stopped)) =
                (SockRef::from(&socket).try_clone()?, oneshot::channel());
            let server = tokio::spawn(gateway.serve(socket, async { _ = stopped.await }));
            Ok(Self { url, running: Owned::new(Some(Running { stop, server, listener })) })
        })
    }

    /// In a forked child it does nothing, and the parent goes on serving.
    fn close(&mut self, py: Python<'_>) -> PyResult<()> {
        let running = self.running.get_mut().ok().and_then(Option::take);
        let Some(Running { stop, server, listener }) = running else { return Ok(()) };
        drop(stop);
        wait(py, async {
            let result = server.await.map_err(io::Error::from)?;
            // A child's copy of the socket would keep the port open, with nobody to answer.
            listener.shutdown(Shutdown::Both).ok();
            Ok(result?)
        })
    }
}
