//! An entry of the disk cache: as a file, and as contents that have passed their checksum.

use std::sync::{Arc, LazyLock, Mutex};

use sconce::internal::{
    EntryFormat, Input, Key, LoadOptions, Model, Place, PoolName, Row, Span, Store, Workers, load, locate,
};

use crate::support::fixture;

const POOLS: [PoolName; 3] = [PoolName::Full, PoolName::Window, PoolName::States];
const FORMAT: EntryFormat = EntryFormat { fingerprint: [7; 32], sizes: [40, 0, 300] };
const STORES: [Store; 2] = [Store::Full, Store::States];

static HYBRID: LazyLock<Mutex<Box<dyn Model>>> = LazyLock::new(|| {
    let folder = locate(fixture("tiny/qwen3.5").to_str().unwrap()).unwrap();
    let options = LoadOptions { blocks: Some(2), ..LoadOptions::default() };
    let mut model = load(&folder, &options, &Arc::new(Workers::new(1).unwrap())).unwrap();
    let rows = (0..32).map(|token| Row { input: Input::Token(token), wants_logits: false }).collect();
    model.forward(&[Span { start: 0, rows, place: Place::of(&[0]) }]).unwrap();
    Mutex::new(model)
});

pub fn run(input: &[u8]) -> bool {
    let Some((&kind, bytes)) = input.split_first() else { return false };
    match kind as usize % (POOLS.len() + STORES.len()) {
        kind if kind < POOLS.len() => reads(POOLS[kind], bytes),
        kind => imports(STORES[kind - POOLS.len()], bytes),
    }
}

fn key(pool: PoolName) -> Key {
    Key { pool, number: 3, hash: 0x0123_4567_89AB_CDEF }
}

fn contents(pool: PoolName) -> Vec<u8> {
    (0..FORMAT.contents_bytes(pool)).map(|index| index as u8).collect()
}

fn file(pool: PoolName) -> Vec<u8> {
    let mut file = Vec::new();
    FORMAT.write(&mut file, key(pool), &contents(pool)).unwrap();
    file
}

/// Only the file that was written is read.
fn reads(pool: PoolName, bytes: &[u8]) -> bool {
    let read = FORMAT.read(bytes, key(pool)).ok();
    assert_eq!(read, (bytes == file(pool)).then(|| contents(pool)));
    read.is_some()
}

/// Contents are refused or taken whole, and their neighbour is left as it was.
fn imports(store: Store, bytes: &[u8]) -> bool {
    let mut model = HYBRID.lock().unwrap();
    let neighbour = model.export_block(store, 0).unwrap();
    let is_taken = model.import_block(store, 1, bytes).is_ok();
    assert!(!is_taken || model.export_block(store, 1).unwrap() == bytes);
    assert!(model.export_block(store, 0).unwrap() == neighbour);
    is_taken
}

pub fn seeds() -> Vec<Vec<u8>> {
    let exported = STORES.map(|store| HYBRID.lock().unwrap().export_block(store, 0).unwrap());
    let seeds = POOLS.map(file).into_iter().chain(exported).zip(0..);
    seeds.map(|(bytes, kind)| [vec![kind], bytes].concat()).collect()
}
