//! Reading a file that a user typed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::model::Error;

const MOST_MIB: u64 = 4;

/// A file's bytes, unless there are more than any settings need.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_MIB << 20 {
        return Err(io::Error::other(format!("it is larger than the limit of {MOST_MIB} MiB")));
    }
    Ok(bytes)
}

/// The text of a file of up to 4 MiB: UTF-8, or what its byte order mark says. Other bytes become
/// U+FFFD, so a comment in an old encoding does no harm.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = read_bytes(path).map_err(|error| Error::refused(format!("cannot read {}: {error}", path.display())))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\0') {
        return Err(Error::refused(format!("{} is not UTF-8 text; save it as UTF-8", path.display())));
    }
    Ok(text.into_owned())
}
