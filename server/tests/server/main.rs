//! The server in this process, where a test can move its clock and hold up its store.

mod connections;
mod front;
mod memory;

use baostream_encoding::Hash;
use baostream_files::Files;
use baostream_server::Server;
use std::{future::pending, net::SocketAddr, sync::Arc};
use tempfile::NamedTempFile;
use tokio::net::{TcpSocket, TcpStream};

const MIB: usize = 1 << 20;
const LEN: u64 = 64 << 20;

/// A server of one file of [`LEN`] zeros.
fn serving() -> (Server, Hash, NamedTempFile) {
    let (file, mut files) = (NamedTempFile::new().unwrap(), Files::new());
    file.as_file().set_len(LEN).unwrap();
    let hash = files.add(file.path(), &|_| {}).unwrap().hash;
    (Server::new(Arc::new(files)), hash, file)
}

/// Runs it on a socket that buffers little input, with a short listen queue.
fn start(server: Server) -> SocketAddr {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(128 << 10).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(server.run(socket.listen(16).unwrap(), pending()));
    address
}

/// A connection that buffers little either way.
async fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(128 << 10).unwrap();
    socket.set_send_buffer_size(128 << 10).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.connect(address).await.unwrap()
}
