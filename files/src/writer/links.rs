//! Which of a run's links may be made.

use super::job::{Item, Job};
use super::plan::Plan;
use super::report::failure;
use super::survey::PathState;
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
            top: Some(&job.folder),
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

/// Fails if any of `entries` is a link that would lead out of a folder that is still to be made.
pub(super) fn check_for_new_folder(job: &Job, entries: &[Item]) -> Result<(), Error> {
    let mut plan = Plan::default();
    for entry in entries {
        if let Item::Link(index) = entry {
            plan.links.push((*index, PathState::Free(0)));
        }
    }
    let mut failures = Vec::new();
    refuse_unsafe(job, &mut plan, &mut failures);
    failures.into_iter().next().map_or(Ok(()), Err)
}
