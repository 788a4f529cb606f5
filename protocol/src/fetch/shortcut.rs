//! Reuses the target of a mirror's redirect, since hosts ration their redirects and each costs a
//! round trip.

use super::job::{Job, Task};
use super::{Fetch, Head};
use url::Url;

/// Where requests for a mirror's data go.
#[derive(Debug)]
pub(super) enum Shortcut {
    Unknown,
    Known {
        from: Url,
        to: Url,
        has_worked: bool,
    },
    /// Its targets are good for one request only.
    Useless,
}

impl Shortcut {
    /// The URL to ask in place of `url`.
    pub fn target(&self, url: &Url) -> Option<&Url> {
        match self {
            Self::Known { from, to, .. } if from == url => Some(to),
            _ => None,
        }
    }

    /// The next request goes through the redirect, which may lead to a better host.
    pub fn forget(&mut self) {
        if let Self::Known { .. } = self {
            *self = Self::Unknown;
        }
    }
}

impl Fetch {
    /// Learns from the `head` of a job's response, and makes it that of a redirect if the job took
    /// the shortcut. Gives `false` if that no longer works, which is no fault of the mirror's.
    pub(super) fn follow_shortcut(&mut self, job: &Job, head: &mut Head) -> bool {
        let shortcut = &mut self.peers[job.mirror].shortcut;
        let is_for_data = job.claim().is_some() || matches!(job.task, Task::Unproven);
        if !job.is_shortcut {
            // A browser keeps its own record of redirects.
            if let (Shortcut::Unknown, Some(to)) = (&shortcut, &head.redirect)
                && matches!(head.status, 200 | 206)
                && is_for_data
                && !self.policy.is_browser
            {
                let from = job.request.url.clone();
                *shortcut = Shortcut::Known { from, to: to.clone(), has_worked: false };
            }
            return true;
        }
        head.redirect.get_or_insert_with(|| job.request.url.clone());
        // A target that is busy has not expired. A page in place of a range is what some say
        // when it has.
        let is_gone = match head.status {
            200 => head.has_type("text/html"),
            status => matches!(status, 400..=410),
        };
        if let Shortcut::Known { to, has_worked, .. } = shortcut
            && *to == job.request.url
        {
            *has_worked |= !is_gone && head.status < 300;
            if is_gone {
                *shortcut = if *has_worked { Shortcut::Unknown } else { Shortcut::Useless };
            }
        }
        !is_gone
    }
}
