//! Drafts what followed the last time that the text ended as it does now.

use crate::text::TokenId;

const SHORTEST_MATCH: usize = 2;
/// A match this long is taken at once, and is enough however many drafts have missed.
const LONG_MATCH: usize = 8;

/// Up to `most` tokens. Each draft in a row that has `missed` asks one more token of the next match.
pub fn continuation(tokens: &[TokenId], missed: usize, most: usize) -> Vec<TokenId> {
    let mut best = None;
    let mut needed = (SHORTEST_MATCH + missed).min(LONG_MATCH);
    for end in (1..tokens.len()).rev() {
        let earlier = tokens[..end].iter().rev().take(LONG_MATCH);
        let matched =
            earlier.zip(tokens.iter().rev()).take_while(|(earlier, latest)| earlier == latest).count();
        if matched >= needed {
            (best, needed) = (Some((end, matched)), matched + 1);
        }
        if needed > LONG_MATCH {
            break;
        }
    }
    // A match that runs into the present is a loop, which goes round again.
    best.map_or(Vec::new(), |(end, matched)| {
        tokens[end..].iter().copied().cycle().take(most.min(matched)).collect()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_longest_match_wins_then_the_latest_and_misses_raise_the_bar() {
        let draft = |text: &str, missed| {
            let tokens: Vec<_> = text.chars().map(u32::from).collect();
            super::continuation(&tokens, missed, 3).into_iter().filter_map(char::from_u32).collect::<String>()
        };
        assert_eq!(
            ["abcd123 cd456 abcd", "cd123,cd456;cd", "ababab", "abc", "d1 d"].map(|text| draft(text, 0)),
            ["123", "45", "aba", "", ""]
        );
        assert_eq!([2, 3].map(|missed| draft("abcd123 abcd", missed)), ["123", ""]);
    }
}
