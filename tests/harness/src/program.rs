//! Runs `baostream` and other programs as a user would, in a scratch folder.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// The `baostream` that cargo built for this test, in a new scratch folder.
#[macro_export]
macro_rules! baostream {
    () => {
        $crate::Program::new(env!("CARGO_BIN_EXE_baostream"))
    };
}

/// A program and the scratch folder that it runs in.
pub struct Program {
    path: PathBuf,
    folder: tempfile::TempDir,
}

impl Program {
    /// The program at `path`, with a new scratch folder.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), folder: tempfile::tempdir().unwrap() }
    }

    /// The path of `name` in the scratch folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in the scratch folder, and any folders above it.
    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Reads a file in the scratch folder.
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Its command, cut off from the user's store, proxies and cloud account.
    pub fn command(&self, args: &[&str]) -> Command {
        self.other(&self.path, args)
    }

    /// The command of another program, in the same folder and environment.
    pub fn other(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("BAOSTREAM_")
                || upper.starts_with("AWS_")
                || upper.ends_with("_PROXY")
            {
                command.env_remove(name);
            }
        }
        // Without keys and an endpoint, the S3 client would ask the cloud's metadata service.
        command.envs([("AWS_ACCESS_KEY_ID", "unused"), ("AWS_SECRET_ACCESS_KEY", "unused")]);
        command
            .env("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
            .env("XDG_DATA_HOME", self.path("data"))
            .env("XDG_CACHE_HOME", self.path("user-cache"))
            .env("XDG_STATE_HOME", self.path("state"))
            .env_remove("SSH_AUTH_SOCK");
        command.args(args).current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    /// Runs it to the end.
    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }

    /// Runs it to the end, with `input` on a pipe.
    pub fn pipe(&self, args: &[&str], input: &[u8]) -> Output {
        let mut command = self.command(args);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            // The program may stop reading early.
            scope.spawn(move || stdin.write_all(input).ok());
            child.wait_with_output().unwrap()
        })
    }

    /// Runs it, checks that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Vec<u8> {
        let output = self.run(args);
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// As [`Program::ok`], for text.
    #[track_caller]
    pub fn text(&self, args: &[&str]) -> String {
        String::from_utf8(self.ok(args)).unwrap()
    }

    /// Runs it, checks that it exits with `code`, and returns its standard error.
    #[track_caller]
    pub fn fails(&self, code: i32, args: &[&str]) -> String {
        let output = self.run(args);
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(code), "{args:?}: {message}");
        message
    }

    /// Starts `serve` on a free port. Its first line of output, a URL, is then
    /// [`Running::url`].
    pub fn serve(&self, args: &[&str]) -> Running {
        Running::start(self.command(&["serve", "--listen", "127.0.0.1:0"]).args(args))
    }
}

/// A server that printed a URL when it was ready. It is killed when dropped.
pub struct Running {
    /// The process.
    pub child: Child,
    /// The first word of its first line.
    pub url: String,
    stdout: BufReader<ChildStdout>,
    log: tempfile::NamedTempFile,
}

impl Running {
    /// Starts `command`, and waits for its first line.
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut child =
            command.stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut running = Self { child, url: String::new(), stdout, log };
        running.url = running.next_url();
        running
    }

    /// The first word of its next line.
    pub fn next_url(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        let url = line.split_whitespace().next();
        url.unwrap_or_else(|| panic!("no URL was printed: {}", self.log())).to_owned()
    }

    /// The scheme, host and port of its URL.
    pub fn origin(&self) -> String {
        self.url.split('/').take(3).collect::<Vec<_>>().join("/")
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// A loopback port that was free just now, for programs that cannot pick one.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Every file in `folder` and below it.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Waits for something that another process does, and gives no other sign of.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Sends a signal, named as for `kill`.
#[cfg(unix)]
pub fn signal(name: &str, process: &Child) {
    let kill = format!("kill -{name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}
