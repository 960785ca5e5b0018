//! Changes JSON a value at a time. Random bytes alone would seldom get past its parser.

use libfuzzer_sys::fuzzer_mutate;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

/// Every member of every object in the seeds, and values at the edges of their types.
pub struct Parts(Vec<(String, Value)>);

impl Parts {
    pub fn of(seeds: &[Vec<u8>]) -> Self {
        let edges = json!([
            null,
            true,
            0,
            1,
            -1,
            0.5,
            1e-40,
            1e38,
            -1e300,
            u32::MAX,
            i64::MAX,
            i64::MIN,
            u64::MAX,
            "",
            "é🙂",
            [],
            {}
        ]);
        let mut parts =
            Self(crate::support::items(&edges).map(|edge| (String::new(), edge.clone())).collect());
        seeds
            .iter()
            .filter_map(|seed| serde_json::from_slice(seed.get(1..)?).ok())
            .for_each(|seed| parts.add(&seed));
        parts
    }

    fn add(&mut self, value: &Value) {
        crate::support::items(value).for_each(|item| self.add(item));
        for (key, member) in value.as_object().into_iter().flatten() {
            self.0.push((key.clone(), member.clone()));
            self.add(member);
        }
    }

    /// For an input that is a byte and then JSON. Absent where libFuzzer should change the bytes itself.
    pub fn mutate(&self, input: &[u8], seed: u32) -> Option<Vec<u8>> {
        let mut dice = SmallRng::seed_from_u64(seed.into());
        let (&first, text) = input.split_first().filter(|_| dice.random_bool(0.9))?;
        let mut document = serde_json::from_slice(text).ok()?;
        self.change(&mut document, &mut dice);
        Some([&[first], document.to_string().as_bytes()].concat())
    }

    fn change(&self, value: &mut Value, dice: &mut SmallRng) {
        let (key, part) = self.0.choose(dice).unwrap().clone();
        let (roll, pick) = (dice.random_range(0..10), dice.random::<u32>() as usize);
        match value {
            Value::Object(members) if roll < 6 && !members.is_empty() => {
                let index = pick % members.len();
                self.change(members.values_mut().nth(index).unwrap(), dice);
            }
            Value::Object(members) if roll == 6 && !members.is_empty() => {
                members.shift_remove(&members.keys().nth(pick % members.len()).unwrap().clone());
            }
            Value::Object(members) => _ = members.insert(key, part),
            Value::Array(items) if roll < 7 && !items.is_empty() => {
                let index = pick % items.len();
                self.change(&mut items[index], dice);
            }
            Value::Array(items) if roll < 9 => items.push(items.choose(dice).cloned().unwrap_or(part)),
            Value::String(text) if roll < 7 => {
                let mut bytes = [text.as_bytes(), &[0; 16]].concat();
                let len = fuzzer_mutate(&mut bytes, text.len(), text.len() + 16);
                *text = String::from_utf8_lossy(&bytes[..len]).into_owned();
            }
            Value::Number(_) if roll < 4 => *value = (pick % 300).into(),
            _ if roll < 8 => {
                *value = self.0[pick % self.0.iter().take_while(|(key, _)| key.is_empty()).count()].1.clone()
            }
            _ => *value = part,
        }
    }
}
