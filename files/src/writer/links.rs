//! Which of a run's links may be made.

use super::job::Job;
use super::plan::Plan;
use super::report::failure;
use crate::folder::links::PlannedFolder;
use baostream_blob::Error;

/// Moves the links that would lead out of the folder from `plan` to `failures`.
pub(super) fn refuse_unsafe(job: &Job, plan: &mut Plan, failures: &mut Vec<Error>) {
    // Refusing a link leaves the old one in place and cancels all deletions. That can make other
    // links unsafe, so the check repeats until it refuses no more.
    while !job.options.allows_any_link && !plan.links.is_empty() {
        if !failures.is_empty() {
            plan.hold_back(job);
        }
        let links = job.directory.symlinks();
        let new = plan.links.iter().map(|(index, _)| &links[*index]);
        let planned = PlannedFolder {
            top: &job.folder,
            links: new.map(|link| (link.path.as_ref(), link.target.as_ref())).collect(),
            removed: plan.removals.iter().map(|removal| &*removal.path).collect(),
        };
        let before = failures.len();
        plan.links.retain(|(index, _)| {
            let link = &links[*index];
            let is_safe = planned.stays_inside(link.path.as_ref());
            if !is_safe {
                failures.push(failure(&link.path, Error::UnsafeLink(link.target.clone())));
            }
            is_safe
        });
        if failures.len() == before {
            break;
        }
    }
}
