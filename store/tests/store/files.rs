//! Files served in place, staged files, and members' paths.

use crate::cases::{Site, tree};
use baostream_harness::{data, hash};
use baostream_store::{Error, Files, Source, StagedFile, place_member};
use std::fs;
use std::io::{ErrorKind, Write};

#[tokio::test]
async fn files_and_folders_are_served_as_a_store_would_hash_them() {
    let (site, mut files) = (Site::on_disk(), Files::new());
    let lens = [0, 5, 300_000, 40_000];
    lens.iter().for_each(|len| drop(site.write(&format!("in/sub/{len}"), data(*len))));
    let added = files.add(&site.path("in"), &|_| {}).unwrap();
    assert_eq!(added.hash, site.open().await.add(site.path("in")).await.unwrap().hash);
    assert_eq!(files.open(added.hash).await.unwrap().directory().await.ok(), added.directory);
    for len in lens {
        let blob = files.open(hash(&data(len))).await.unwrap();
        assert!(blob.read(0..u64::MAX).await.unwrap() == data(len));
        assert_eq!(blob.name().unwrap(), format!("in/sub/{len}"));
    }
    let all = files.list(None, 9).await.unwrap();
    assert_eq!(files.list(Some(all[1].hash), 2).await.unwrap(), all[2..4]);
    assert!(matches!(files.open(hash(b"other")).await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn every_kind_of_change_to_a_served_file_is_noticed() {
    let (site, mut files) = (Site::on_disk(), Files::new());
    let path = site.write("file", "first");
    let served = files.add(&path, &|_| {}).unwrap().hash;
    let changes: [&dyn Fn(); 4] = [
        &|| drop(site.write("file", "longer")),
        &|| fs::rename(site.write("new", "other"), &path).unwrap(),
        &|| fs::remove_file(&path).unwrap(),
        &|| fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap(),
    ];
    // Only Unix shows that the name of an open file has gone.
    for change in &changes[..if cfg!(unix) { 4 } else { 1 }] {
        site.write("file", "first");
        assert_eq!(files.open(served).await.unwrap().read(0..9).await.unwrap(), "first");
        change();
        assert!(matches!(files.open(served).await, Err(Error::Changed(_))));
    }
}

#[test]
fn a_file_that_changes_while_it_is_hashed_is_refused() {
    let site = Site::on_disk();
    let path = site.write("file", data(100_000));
    let grow = |_| fs::File::options().append(true).open(&path).unwrap().write_all(b"x").unwrap();
    assert!(matches!(Files::new().add(&path, &grow), Err(Error::Io { .. })));
}

#[test]
fn a_staged_file_appears_only_when_committed() {
    let site = Site::on_disk();
    let target = site.write("out/file", "old");
    for (commit, expected) in [(false, "old"), (true, "new")] {
        let mut file = StagedFile::create(&target).unwrap();
        assert!(!file.is_special());
        file.file().write_all(b"new").unwrap();
        assert_eq!(fs::read(&target).unwrap(), b"old");
        if commit {
            file.commit().unwrap()
        } else {
            drop(file)
        }
        assert_eq!(tree(&site.path("out")), [("file".to_owned(), expected.into())].into());
    }
    assert!(StagedFile::create(&site.path("out")).is_err());
    assert_eq!(
        StagedFile::create(&site.path("absent/file")).unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

/// Writes to a partial file, and lets go of it.
fn leave(mut partial: StagedFile, bytes: &[u8]) {
    partial.file().write_all(bytes).unwrap();
    // A process that another test is starting may hold the descriptor for a moment.
    #[cfg(unix)]
    partial.file().unlock().unwrap();
}

#[test]
fn a_partial_file_is_resumed_by_one_writer_at_a_time() {
    let site = Site::on_disk();
    let target = site.path("file.bin");
    drop(StagedFile::resume(&target).unwrap());
    assert!(tree(&site.path("")).is_empty());
    let first = StagedFile::resume(&target).unwrap();
    assert_eq!(StagedFile::resume(&target).unwrap_err().kind(), ErrorKind::WouldBlock);
    leave(first, b"half");
    StagedFile::resume(&target).unwrap().commit().unwrap();
    assert_eq!(tree(&site.path("")), [("file.bin".to_owned(), b"half".into())].into());
}

#[test]
fn a_name_of_the_greatest_length_can_be_resumed() {
    let site = Site::on_disk();
    let [one, two] = ["a", "b"].map(|last| site.path(&("é".repeat(127) + last)));
    leave(StagedFile::resume(&one).unwrap(), b"half");
    for (target, expected) in [(two, ""), (one, "half")] {
        StagedFile::resume(&target).unwrap().commit().unwrap();
        assert_eq!(fs::read_to_string(target).unwrap(), expected);
    }
}

#[cfg(unix)]
#[test]
fn symlinks_devices_and_permissions_survive_staging() {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    let site = Site::on_disk();
    let (real, link) = (site.path("real"), site.path("link"));
    symlink("real", &link).unwrap();
    for mode in [None, Some(0o600), Some(0o400)] {
        mode.inspect(|mode| fs::set_permissions(&real, fs::Permissions::from_mode(*mode)).unwrap());
        let mut file = StagedFile::create(&link).unwrap();
        // A private file's new content is private from the start.
        assert!(mode.is_none() || file.file().metadata().unwrap().permissions().mode() & 0o77 == 0);
        file.file().write_all(b"new").unwrap();
        file.commit().unwrap();
        assert!(link.is_symlink() && fs::read(&real).unwrap() == b"new");
        assert!(
            mode.is_none_or(|mode| real.metadata().unwrap().permissions().mode() & 0o777 == mode)
        );
    }
    let null = StagedFile::resume("/dev/null".as_ref()).unwrap();
    assert!(null.is_special());
    null.commit().unwrap();
    assert!(fs::metadata("/dev/null").unwrap().file_type().is_char_device());

    symlink("real", site.path("trap.baostream.part")).unwrap();
    assert!(StagedFile::resume(&site.path("trap")).is_err());
    symlink("loop", site.path("loop")).unwrap();
    assert!(StagedFile::create(&site.path("loop")).is_err());
}

#[test]
fn a_members_path_stays_inside_its_folder() {
    let site = Site::on_disk();
    let folder = site.path("out");
    for member in ["", "/etc/x", "..", "../x", "a/../../x", "a//b", "./a", "a/", "a/nul\0"] {
        assert!(place_member(&folder, member).is_err(), "{member:?}");
        assert!(!folder.exists(), "{member:?}");
    }
    assert_eq!(
        place_member(&folder, "a/b c/..d").unwrap(),
        folder.join("a").join("b c").join("..d")
    );
    assert!(folder.join("a/b c").is_dir());
    site.write("out/file", "");
    assert!(place_member(&folder, "file/x").is_err());
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("..", folder.join("up")).unwrap();
        assert!(place_member(&folder, "up").is_err() && place_member(&folder, "up/new/x").is_err());
        assert!(!site.path("new").exists());
    }
}
