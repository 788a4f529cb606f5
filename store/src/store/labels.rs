//! The file names that a blob has come under, beside its label.

/// A blob remembers so many.
const MOST: usize = 16;

/// Brings `others` up to date, once a blob that had the label `old` has come as `offered`, and has
/// the label `new`.
pub(crate) fn other_labels(
    mut others: Vec<String>,
    [old, offered, new]: [&Option<String>; 3],
) -> Vec<String> {
    others.retain(|label| Some(label) != new.as_ref());
    for label in [old, offered].into_iter().filter(|label| *label != new).flatten() {
        if others.len() < MOST && !others.contains(label) {
            others.push(label.clone());
        }
    }
    others.sort_unstable();
    others
}
