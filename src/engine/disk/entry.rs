//! The bytes of one entry. Numbers are little-endian.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | `SCONCEKV` |
//! | 4 | The format's version |
//! | 32 | The fingerprint |
//! | 4 | 0 for a full block, 1 for a window block, 2 for a state |
//! | 8 | The block's number in its sequence |
//! | 16 | Its hash |
//! | 8 | The length of the contents |
//! | 32 | BLAKE3 of the fields above and the contents |
//! | The rest | The contents, as the model exported them |

use std::io::{self, ErrorKind, Read, Write};

use crate::engine::scheduler::{Key, PoolName};

pub const VERSION: u32 = 1;
const MAGIC: &[u8] = b"SCONCEKV";
const HEADER_BYTES: usize = 80 + blake3::OUT_LEN;

/// What all of one model's entries have in common.
#[derive(Clone, Copy)]
pub struct EntryFormat {
    pub fingerprint: [u8; 32],
    /// The length of the contents, by pool.
    pub sizes: [usize; 3],
}

impl EntryFormat {
    pub fn contents_bytes(&self, pool: PoolName) -> usize {
        self.sizes[pool as usize]
    }

    pub fn file_bytes(&self, pool: PoolName) -> u64 {
        (HEADER_BYTES + self.contents_bytes(pool)) as u64
    }

    fn header(&self, key: Key, contents: &[u8]) -> Vec<u8> {
        let mut header = [
            MAGIC,
            &VERSION.to_le_bytes(),
            &self.fingerprint,
            &(key.pool as u32).to_le_bytes(),
            &(key.number as u64).to_le_bytes(),
            &key.hash.to_le_bytes(),
            &(contents.len() as u64).to_le_bytes(),
        ]
        .concat();
        header.extend(blake3::Hasher::new().update(&header).update(contents).finalize().as_bytes());
        header
    }

    pub fn write(&self, mut file: impl Write, key: Key, contents: &[u8]) -> io::Result<()> {
        file.write_all(&self.header(key, contents))?;
        file.write_all(contents)
    }

    /// The contents, if the file is exactly what [`Self::write`] makes of them. Every size is the
    /// reader's own, so no file can make it allocate more.
    pub fn read(&self, mut file: impl Read, key: Key) -> io::Result<Vec<u8>> {
        let (mut header, size) = ([0; HEADER_BYTES], self.contents_bytes(key.pool));
        file.read_exact(&mut header)?;
        let mut contents = Vec::with_capacity(size + 1);
        file.take(size as u64 + 1).read_to_end(&mut contents)?;
        if contents.len() != size || self.header(key, &contents) != header {
            return Err(io::Error::new(ErrorKind::InvalidData, "it is damaged or foreign"));
        }
        Ok(contents)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::hashing::{HashChain, Scope};

    const SAVED: &[u8] = include_bytes!("../../../tests/fixtures/disk/version-1.window");
    const CONTENTS: &[u8] = "Sconce · 燭台".as_bytes();

    fn format_and_key() -> (EntryFormat, Key) {
        let scope = Scope::new(b"a model");
        let hashes = HashChain::new(scope.salted(Some("盐")), 2).extend(&[1, 2, 3, 4], |_| vec![(1, 9)]);
        let key = Key { pool: PoolName::Window, number: 1, hash: hashes[1] };
        (EntryFormat { fingerprint: scope.0, sizes: [CONTENTS.len(); 3] }, key)
    }

    #[test]
    fn version_1_is_still_read_and_written_under_the_same_hash() {
        let ((format, key), mut written) = (format_and_key(), Vec::new());
        format.write(&mut written, key, CONTENTS).unwrap();
        assert_eq!((&written[..], &format.read(SAVED, key).unwrap()[..]), (SAVED, CONTENTS));
    }

    #[test]
    fn any_other_bit_length_key_or_model_is_refused() {
        let (format, key) = format_and_key();
        for bit in 0..8 * SAVED.len() {
            let mut damaged = SAVED.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(format.read(&damaged[..], key).is_err() && format.read(&SAVED[..bit / 8], key).is_err());
        }
        assert!(format.read(SAVED.chain(io::repeat(0)), key).is_err());
        for other in [Key { pool: PoolName::Full, ..key }, Key { number: 0, ..key }, Key { hash: 0, ..key }] {
            assert!(format.read(SAVED, other).is_err());
        }
        assert!(EntryFormat { fingerprint: [0; 32], ..format }.read(SAVED, key).is_err());
    }
}
