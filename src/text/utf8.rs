//! Decodes bytes that arrive in pieces.

/// Gives, piece by piece, what `String::from_utf8_lossy` gives for the whole.
#[derive(Clone, Default)]
pub struct Utf8Decoder {
    unfinished: Vec<u8>,
}

impl Utf8Decoder {
    /// The characters that `bytes` completes.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.unfinished.extend_from_slice(bytes);
        let tail = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let ready = self.unfinished.len() - if may_go_on { tail.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.unfinished[..ready]).into_owned();
        self.unfinished.drain(..ready);
        text
    }

    /// Whether the bytes so far end inside a character.
    pub fn is_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// A replacement character if the bytes ended inside a character.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn pieces_decode_like_the_whole(
            bytes in prop::collection::vec(prop::sample::select(b"a\xf0\x9f\x98\x80\xe2\xc3\xff".to_vec()), 0..24),
            piece in 1..5usize,
        ) {
            let mut decoder = Utf8Decoder::default();
            let text: String = bytes.chunks(piece).map(|piece| decoder.push(piece)).collect();
            prop_assert_eq!(text + &decoder.finish(), String::from_utf8_lossy(&bytes));
        }
    }
}
