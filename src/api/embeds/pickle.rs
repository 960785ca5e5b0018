//! Reads the few pickle instructions that describe one dense tensor, and refuses all others.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

/// A tensor's description takes about 200 bytes. This also bounds how deep tuples can nest.
const MAX_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// Where a tensor lies in its storage, counted in elements.
#[derive(Clone)]
pub struct View {
    pub element: Element,
    pub key: Rc<str>,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

#[derive(Clone)]
enum Item {
    Mark,
    /// A value that the tensor's layout does not depend on.
    Other,
    Count(usize),
    Text(Rc<str>),
    Tuple(Rc<[Item]>),
    RebuildTensor,
    OrderedDict,
    StorageType(Element),
    Storage(Element, Rc<str>),
    Tensor(Rc<View>),
}

pub fn parse(pickle: &[u8]) -> Result<View> {
    ensure!(pickle.len() <= MAX_BYTES, "the pickle is too long to be one tensor");
    let mut machine = Machine { input: pickle, stack: Vec::new(), memo: HashMap::new() };
    loop {
        match machine.take(1)?[0] {
            b'.' => break,
            instruction => machine.execute(instruction)?,
        }
    }
    match machine.pop()? {
        Item::Tensor(view) => Ok(View::clone(&view)),
        _ => bail!("the file does not hold a tensor"),
    }
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

struct Machine<'a> {
    input: &'a [u8],
    stack: Vec<Item>,
    memo: HashMap<usize, Item>,
}

impl<'a> Machine<'a> {
    fn execute(&mut self, instruction: u8) -> Result<()> {
        let item = match instruction {
            0x80 /* PROTO */ => return self.take(1).map(drop),
            0x95 /* FRAME */ => return self.take(8).map(drop),
            b'q' /* BINPUT */ => return self.number(1).and_then(|slot| self.remember(slot)),
            b'r' /* LONG_BINPUT */ => return self.number(4).and_then(|slot| self.remember(slot)),
            0x94 /* MEMOIZE */ => return self.remember(self.memo.len()),
            b'h' /* BINGET */ => self.recall(1)?,
            b'j' /* LONG_BINGET */ => self.recall(4)?,
            b'(' /* MARK */ => Item::Mark,
            b'N' | 0x88 | 0x89 /* NONE, NEWTRUE, NEWFALSE */ => Item::Other,
            b'K' /* BININT1 */ => Item::Count(self.number(1)?),
            b'M' /* BININT2 */ => Item::Count(self.number(2)?),
            b'J' /* BININT */ => self.signed(4)?,
            0x8A /* LONG1 */ => self.number(1).and_then(|len| self.signed(len))?,
            b'X' /* BINUNICODE */ => self.text(4)?,
            0x8C /* SHORT_BINUNICODE */ => self.text(1)?,
            b')' /* EMPTY_TUPLE */ => self.tuple(0)?,
            0x85..=0x87 /* TUPLE1 to TUPLE3 */ => self.tuple(usize::from(instruction - 0x84))?,
            b't' /* TUPLE */ => {
                let tuple = self.tuple(self.stack.iter().rev().take_while(|item| !matches!(item, Item::Mark)).count())?;
                self.pop()?;
                tuple
            }
            b'c' /* GLOBAL */ => global(self.line()?, self.line()?)?,
            0x93 /* STACK_GLOBAL */ => match (self.pop()?, self.pop()?) {
                (Item::Text(name), Item::Text(module)) => global(&module, &name)?,
                _ => bail!("the pickle names a global wrongly"),
            },
            b'Q' /* BINPERSID */ => storage(&self.pop()?)?,
            b'R' /* REDUCE */ => match (self.pop()?, self.pop()?) {
                (Item::Tuple(_), Item::OrderedDict) => Item::Other,
                (Item::Tuple(arguments), Item::RebuildTensor) => tensor(&arguments)?,
                _ => bail!("the pickle calls something that is not a tensor's constructor"),
            },
            other => bail!("the file does not hold just one dense tensor (pickle instruction {other:#04x})"),
        };
        self.stack.push(item);
        Ok(())
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.input.split_off(..len).context("the pickle is cut off")
    }

    fn number(&mut self, len: usize) -> Result<usize> {
        Ok(little_endian(self.take(len)?) as usize)
    }

    fn signed(&mut self, len: usize) -> Result<Item> {
        let bytes = self.take(len)?;
        ensure!(
            len <= 8 && bytes.last().is_none_or(|&byte| byte < 0x80),
            "a size or stride is negative or too large"
        );
        Ok(Item::Count(little_endian(bytes) as usize))
    }

    fn text(&mut self, length_bytes: usize) -> Result<Item> {
        let len = self.number(length_bytes)?;
        Ok(Item::Text(std::str::from_utf8(self.take(len)?)?.into()))
    }

    fn line(&mut self) -> Result<&'a str> {
        let len = self.input.iter().take_while(|&&byte| byte != b'\n').count();
        Ok(std::str::from_utf8(&self.take(len + 1)?[..len])?)
    }

    fn pop(&mut self) -> Result<Item> {
        self.stack.pop().context("the pickle is malformed")
    }

    fn tuple(&mut self, len: usize) -> Result<Item> {
        let first = self.stack.len().checked_sub(len).context("the pickle is malformed")?;
        Ok(Item::Tuple(self.stack.drain(first..).collect()))
    }

    fn remember(&mut self, slot: usize) -> Result<()> {
        self.memo.insert(slot, self.stack.last().context("the pickle is malformed")?.clone());
        Ok(())
    }

    fn recall(&mut self, slot_bytes: usize) -> Result<Item> {
        let slot = self.number(slot_bytes)?;
        self.memo.get(&slot).cloned().context("the pickle is malformed")
    }
}

fn global(module: &str, name: &str) -> Result<Item> {
    Ok(match (module, name) {
        ("torch._utils", "_rebuild_tensor_v2") => Item::RebuildTensor,
        ("collections", "OrderedDict") => Item::OrderedDict,
        ("torch", "HalfStorage") => Item::StorageType(Element::F16),
        ("torch", "BFloat16Storage") => Item::StorageType(Element::Bf16),
        ("torch", "FloatStorage") => Item::StorageType(Element::F32),
        ("torch", "DoubleStorage") => Item::StorageType(Element::F64),
        _ => bail!("{module}.{name} is not allowed: save one plain, dense tensor of floats"),
    })
}

fn storage(id: &Item) -> Result<Item> {
    if let Item::Tuple(id) = id
        && let [Item::Text(kind), Item::StorageType(element), Item::Text(key), _device, _len] = &**id
        && &**kind == "storage"
    {
        return Ok(Item::Storage(*element, Rc::clone(key)));
    }
    bail!("the pickle describes a storage wrongly")
}

fn tensor(arguments: &[Item]) -> Result<Item> {
    let counts = |items: &[Item]| {
        items.iter().map(|item| if let Item::Count(count) = item { Some(*count) } else { None }).collect()
    };
    if let [
        Item::Storage(element, key),
        Item::Count(offset),
        Item::Tuple(shape),
        Item::Tuple(strides),
        _requires_grad,
        _hooks,
    ] = arguments
        && let (Some(shape), Some(strides)) = (counts(shape), counts(strides))
    {
        return Ok(Item::Tensor(Rc::new(View {
            element: *element,
            key: Rc::clone(key),
            offset: *offset,
            shape,
            strides,
        })));
    }
    bail!("the pickle describes a tensor wrongly")
}
