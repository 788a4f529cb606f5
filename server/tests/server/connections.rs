//! A reader that pauses for a day, on a clock that the test moves.

use baostream_server::Server;
use baostream_store::Files;
use std::{future::pending, sync::Arc, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const LEN: u64 = 64 << 20;

async fn received_after_a_pause(configure: fn(Server) -> Server) -> u64 {
    let (file, mut files) = (tempfile::NamedTempFile::new().unwrap(), Files::new());
    file.as_file().set_len(LEN).unwrap();
    let hash = files.add(file.path(), &|_| {}).unwrap().hash;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(configure(Server::new(Arc::new(files))).run(listener, pending()));

    let request =
        format!("GET /blobs/{hash} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_u8().await.unwrap();
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(86_400)).await;
    tokio::time::resume();
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.unwrap()
}

#[tokio::test]
async fn only_a_players_gateway_waits_for_it() {
    assert!(received_after_a_pause(Server::for_player).await > LEN);
    assert!(received_after_a_pause(|server| server).await < LEN);
}
