//! The file names that mean something else on Windows.

/// Whether Windows would refuse `name`, or take it for a device, a stream or another file.
pub fn is_reserved_on_windows(name: &str) -> bool {
    let is_forbidden = |c: char| c < ' ' || r#"<>:"/\|?*"#.contains(c);
    // Windows drops dots and spaces from the end, so `.git.` is `.git`.
    name.contains(is_forbidden) || name.ends_with(['.', ' ']) || is_device(name)
}

/// An extension does not change that: `nul.txt` is `NUL`.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end_matches(' ').to_ascii_uppercase();
    if let Some(port) = stem.strip_prefix("COM").or(stem.strip_prefix("LPT")) {
        return port.chars().count() == 1 && "0123456789¹²³".contains(port);
    }
    matches!(stem.as_str(), "CON" | "PRN" | "AUX" | "NUL" | "CONIN$" | "CONOUT$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_streams_and_aliases_are_reserved() {
        let devices = ["NUL", "nul.txt", "Con .tar.gz", "aux", "PRN", "COM1", "lpt².c", "CONIN$"];
        let others = ["a:b", "a?", r"a\b", "a\n", ".git.", "a "];
        for name in devices.into_iter().chain(others) {
            assert!(is_reserved_on_windows(name), "{name:?}");
        }
        for name in ["null", "com", "COM10", "a.nul", ".git", " a", "console.log", "é"] {
            assert!(!is_reserved_on_windows(name), "{name:?}");
        }
    }
}
