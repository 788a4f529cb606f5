//! Two network namespaces with a link of 200 Mbit/s between them, and nginx in one.

use crate::measure::output;
use baostream_harness::{Program, eventually};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

pub const ORIGIN: &str = "http://10.77.0.1";
const SERVER: &str = "10.77.0.1";
const CLIENT: &str = "10.77.0.2";
/// Those of IP and TCP, with timestamps.
const HEADERS: u64 = 52;
const BITS_PER_SECOND: &str = "200e6";

pub struct Conditions {
    pub round_trip_ms: u32,
    /// The share of packets that is lost, each way.
    pub loss: f64,
    /// The sender's.
    pub congestion_control: &'static str,
    /// nginx's limit for each connection in bytes per second, or 0 for none.
    pub cap: u64,
}

/// It serves the program's folder at [`ORIGIN`].
pub struct Link {
    server: Namespace,
    client: Namespace,
    carrier: Child,
    nginx: Child,
}

struct Namespace(String);

impl Link {
    pub fn new(program: &Program, conditions: &Conditions) -> Self {
        let server = Namespace::new("server");
        let client = Namespace::new("client");
        program.write("link.c", include_str!("link.c"));
        output(&mut program.other("cc", &["-O2", "-o", "link", "link.c"]));
        let round_trip = conditions.round_trip_ms.to_string();
        let loss = conditions.loss.to_string();
        // A late packet would be the link's doing, and not the programs'.
        let args = ["-n", "-20", "./link", "far", "near", BITS_PER_SECOND, &round_trip, &loss];
        let mut command = server.command(program, "nice", &args);
        let mut carrier = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(carrier.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

        server.ip(&format!("link set near netns {}", client.0));
        for (side, device, address) in [(&server, "far", SERVER), (&client, "near", CLIENT)] {
            side.ip(&format!("address add {address} dev {device}"));
            side.ip(&format!("link set {device} up txqueuelen 10000"));
            side.ip("link set lo up");
        }
        server.ip(&format!("route add {CLIENT} dev far congctl {}", conditions.congestion_control));
        client.ip(&format!("route add {SERVER} dev near"));
        // Otherwise each run would start with what TCP has learnt in the one before.
        output(&mut server.command(program, "sysctl", &["net.ipv4.tcp_no_metrics_save=1"]));

        let root = program.path("");
        let config = format!(
            "daemon off; user root; pid nginx.pid; events {{}}
             http {{ access_log off; sendfile on; limit_rate {};
                     server {{ listen {SERVER}:80; root {root:?}; }} }}",
            conditions.cap
        );
        program.write("nginx.conf", config);
        let args = ["-p", root.to_str().unwrap(), "-c", "nginx.conf", "-e", "error.log"];
        let nginx = server.command(program, "nginx", &args).spawn().unwrap();
        eventually("nginx listens", || program.path("nginx.pid").exists());
        Self { server, client, carrier, nginx }
    }

    /// A command at the near end.
    pub fn client(&self, program: &Program, name: &str, args: &[&str]) -> Command {
        self.client.command(program, name, args)
    }

    /// Gives the bytes of data that have reached the near end so far, without their packets' headers.
    #[expect(clippy::zombie_processes, reason = "the process lives as long as the counter")]
    pub fn counter(&self, program: &Program) -> impl Fn() -> u64 {
        // A process shows the counters of its namespace. This one ends when its input is closed.
        let mut command = self.client(program, "sh", &["-c", "echo; exec cat"]);
        let mut inside = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(inside.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        move || {
            let table = std::fs::read_to_string(format!("/proc/{}/net/dev", inside.id())).unwrap();
            let row = table.lines().find_map(|line| line.trim().strip_prefix("near:")).unwrap();
            let mut numbers = row.split_whitespace().map(|it| it.parse::<u64>().unwrap());
            let bytes = numbers.next().unwrap();
            bytes.saturating_sub(HEADERS * numbers.next().unwrap())
        }
    }

    /// How many of nginx's connections have bytes on their way.
    pub fn sending(&self, program: &Program) -> usize {
        let sockets =
            output(&mut self.server.command(program, "ss", &["-Htn", "state", "established"]));
        sockets.lines().filter(|line| line.split_whitespace().nth(1) != Some("0")).count()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // SIGKILL would orphan the workers.
        Command::new("kill").arg(self.nginx.id().to_string()).status().ok();
        self.nginx.wait().ok();
        // Waiting closes its input, which ends it.
        self.carrier.wait().ok();
    }
}

impl Namespace {
    fn new(side: &str) -> Self {
        let name = format!("baostream-{side}-{}", std::process::id());
        output(Command::new("ip").args(["netns", "add", &name]));
        Self(name)
    }

    fn ip(&self, line: &str) {
        output(Command::new("ip").args(["-n", &self.0]).args(line.split(' ')));
    }

    fn command(&self, program: &Program, name: &str, args: &[&str]) -> Command {
        program.other("ip", &[&["netns", "exec", &self.0, name], args].concat())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        Command::new("ip").args(["netns", "delete", &self.0]).status().ok();
    }
}
