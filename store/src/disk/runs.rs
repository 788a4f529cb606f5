//! Finds the files of feeds' runs.

use crate::Error;
use crate::store::feeds::RunFile;
use baostream_protocol::FeedName;
use std::io::{self, ErrorKind};
use std::{fs, path::Path};

pub(super) fn files_under(root: &Path) -> Result<Vec<RunFile>, Error> {
    let folder = root.join("feeds");
    match files_in(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => result.map_err(Error::at(&folder)),
    }
}

fn files_in(folder: &Path) -> io::Result<Vec<RunFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // A file without metadata has just been removed.
        if let Some((name, file)) = entry.file_name().to_str().and_then(FeedName::of_file)
            && let Some(run) = file.run()
            && let Ok(found) = entry.metadata()
        {
            files.push(RunFile { name, run, bytes: found.len(), modified: found.modified()? });
        }
    }
    Ok(files)
}
