//! Files that outlast a power cut, and folders that only their owner can enter.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufWriter};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

const BUFFER_BYTES: usize = 256 << 10;
const OWNER_ONLY: u32 = 0o700;
/// The extension of a folder that is still being written.
pub const DRAFT: &str = "partial";

pub type Writer<'a> = BufWriter<&'a File>;

/// Makes the file, and returns once what `content` writes is on disk.
pub fn write(
    path: &Path,
    content: impl FnOnce(&mut Writer<'_>) -> io::Result<()>,
) -> io::Result<()> {
    fill(&File::create(path)?, content)
}

/// The same, but the old file stands until the new one is whole.
pub fn replace(
    folder: &Path,
    name: &str,
    content: impl FnOnce(&mut Writer<'_>) -> io::Result<()>,
) -> io::Result<()> {
    // Made by hand, since a temporary file would be its owner's alone.
    let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    fill(draft.as_file(), content)?;
    draft.persist(folder.join(name))?;
    sync(folder)
}

fn fill(file: &File, content: impl FnOnce(&mut Writer<'_>) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
    content(&mut writer)?;
    writer.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()
}

/// A file's bytes, or a folder's names.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Waits for any other run that writes into the folder. The turn ends when the answer is dropped.
pub fn take_turn(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    // NFS can't lock a folder, and one run alone needs no lock.
    let _ = folder.lock();
    Ok(folder)
}

/// Renames each first path to the second, which is free. If one fails, those before it are undone.
pub fn rename_all(moves: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    for (done, (from, to)) in moves.iter().enumerate() {
        if let Err(cause) = fs::rename(from, to) {
            moves[..done].iter().rev().try_for_each(|(from, to)| fs::rename(to, from))?;
            return Err(cause);
        }
    }
    Ok(())
}

/// In the order of their names.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// With its parents. One that exists stays as it is.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(path)
}

/// For slides and results, which name a patient. `TMPDIR` says where it lies.
pub fn private_scratch(prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(OWNER_ONLY))
        .tempdir()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn nobody_else_can_enter_a_private_scratch_folder() {
        assert_eq!(mode(private_scratch("test-").unwrap().path()), 0o700);
    }

    #[test]
    fn files_are_renamed_all_or_none() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b, c, absent] = ["a", "b", "c", "absent"].map(|name| folder.path().join(name));
        fs::write(&a, "a").unwrap();
        assert!(rename_all(&[(a.clone(), b.clone()), (absent, c.clone())]).is_err());
        assert_eq!(list(folder.path()).unwrap(), std::slice::from_ref(&a));
        rename_all(&[(a, b.clone()), (b, c.clone())]).unwrap();
        assert_eq!(list(folder.path()).unwrap(), [c]);
    }

    #[test]
    fn a_file_is_replaced_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let usual_mode = mode(&path);
        let broken = |out: &mut Writer<'_>| out.write_all(b"ne").and(Err(io::Error::other("full")));
        assert!(replace(folder.path(), "file", broken).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        replace(folder.path(), "file", |out| out.write_all(b"new")).unwrap();
        assert_eq!((fs::read(&path).unwrap(), mode(&path)), (b"new".to_vec(), usual_mode));
        assert_eq!(list(folder.path()).unwrap(), [path]);
    }
}
