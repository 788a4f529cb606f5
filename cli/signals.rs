//! What ends a command from outside: Ctrl-C, SIGTERM, a size limit and a closed pipe.

use baostream_files::filesystem::temporary::abandon_temporary_files;
use baostream_publish::Stop;
use signal_hook::consts::SIGINT;
use std::{ffi::c_int, io, time::Duration};

/// A signal this soon after the first is the same request: timeout(1) sends each one twice.
const ECHO: Duration = Duration::from_millis(250);
const WRITERS_WIND_DOWN: Duration = Duration::from_secs(2);

/// Completes at the first signal from now on, for work that winds down by itself. A
/// second one ends the process.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let signal = first_signal()?;
    Ok(async move { _ = signal.await })
}

/// As [`stop_signal`] for a live publisher, which Ctrl-C ends and SIGTERM pauses.
///
/// If it `reads_pipe`, only the end of that ends it. Ctrl-C reaches the pipe's writer too, which
/// gets some time to finish.
pub fn publishers_stop(reads_pipe: bool) -> io::Result<impl Future<Output = Stop>> {
    let signal = first_signal()?;
    Ok(async move {
        match signal.await {
            SIGINT if reads_pipe => tokio::time::sleep(WRITERS_WIND_DOWN).await,
            SIGINT => return Stop::End,
            _ => {}
        }
        Stop::Pause
    })
}

fn first_signal() -> io::Result<impl Future<Output = c_int>> {
    let mut signals = Signals::listen()?;
    Ok(async move {
        let first = signals.next().await;
        tokio::spawn(async move {
            let echoes = async {
                loop {
                    signals.next().await;
                }
            };
            let _: Result<(), _> = tokio::time::timeout(ECHO, echoes).await;
            die_of(signals.next().await);
        });
        first
    })
}

/// Completes when the terminal is closed, unless the process was told to outlive that, as by nohup.
#[cfg(target_os = "linux")]
pub fn hangup() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let signal = if ignored & 1 == 0 { Some(signal(SignalKind::hangup())?) } else { None };
    Ok(async {
        match signal {
            Some(mut signal) => _ = signal.recv().await,
            None => std::future::pending().await,
        }
    })
}

/// From now on a signal removes the temporary files before it ends the process.
pub fn clean_up_on_signal() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut signals = runtime.block_on(async { Signals::listen() })?;
    std::thread::Builder::new().spawn(move || die_of(runtime.block_on(signals.next()))).map(drop)
}

/// Completes if standard output is a pipe whose reader has left, which otherwise only the next
/// write would show.
pub async fn closed_pipe() -> io::Error {
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;
        use tokio::{io::Interest, net::unix::pipe::Sender};
        // Unchecked, since the check would make the pipe's writes non-blocking.
        if let Ok(output) =
            io::stdout().as_fd().try_clone_to_owned().and_then(Sender::from_owned_fd_unchecked)
            && output.ready(Interest::ERROR).await.is_ok()
        {
            return io::ErrorKind::BrokenPipe.into();
        }
    }
    std::future::pending().await
}

/// Makes a write past `ulimit -f` an error, as on a full disk, where it would end the process.
pub fn outlive_size_limits() -> io::Result<()> {
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default())?;
    Ok(())
}

/// Ends the process by the signal itself, and not by an exit code: only then does a shell stop the
/// loop that ran it.
fn die_of(signal: c_int) {
    abandon_temporary_files(|| _ = signal_hook::low_level::emulate_default_handler(signal));
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) -> c_int {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => SIGINT,
            _ = terminate.recv() => signal_hook::consts::SIGTERM,
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) -> c_int {
        self.0.recv().await;
        SIGINT
    }
}
