//! A site or a server, for tests that are the same on each.

use super::*;

/// A place that keeps feeds.
pub struct Place<'a> {
    pub program: &'a Program,
    /// Publishes `PATH`.
    pub publish: String,
    /// What `feed renew` needs to find it.
    pub out: String,
    /// Its readers' base.
    pub url: String,
    pub variables: Vec<(&'static str, String)>,
}

impl<'a> Place<'a> {
    /// The folder `site`, which `host` serves.
    pub fn in_a_folder(program: &'a Program, host: &Host) -> Self {
        let publish = "publish PATH --out site".into();
        Self { program, publish, out: "site".into(), url: host.origin(), variables: vec![] }
    }

    /// A new server, which runs until it is dropped.
    pub fn on_a_server(program: &'a Program) -> (Self, Running) {
        program.write("token", "secret");
        let server = program.serve(&words("--store store --write-token-file token"));
        let out = format!("{} --token-file token", server.origin());
        let publish = format!("push PATH {out}");
        (Self { program, publish, out, url: server.origin(), variables: vec![] }, server)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program.command(&words(line));
        command.envs(self.variables.clone());
        command
    }

    #[track_caller]
    pub fn run(&self, code: i32, line: &str) -> String {
        let mut job = Job::of(&mut self.command(line));
        let message = job.ends(code);
        String::from_utf8(job.stdout()).unwrap() + &message
    }

    pub fn publishing(&self, path: &str, rest: &str) -> String {
        format!("{} --identity key {rest}", self.publish.replace("PATH", path))
    }

    pub fn show(&self, name: &str) -> serde_json::Value {
        let line = format!("feed show {}/feeds/{name} --signer key.pub --json", self.url);
        json(&self.program.ok(&words(&line)))
    }

    pub fn get(&self, name: &str) -> String {
        format!("get -r {}/feeds/{name} --signer key.pub -o app --delete", self.url)
    }
}
