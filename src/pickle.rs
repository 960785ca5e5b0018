//! Reads the few pickle instructions with which `torch.save` describes dense tensors, and refuses
//! all others. Nothing that a pickle names is ever run.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

const MAX_DIMENSIONS: usize = 8;

/// What a pickle may describe.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    OneTensor,
    /// Also dictionaries, lists, parameters and tensors of integers.
    Checkpoint,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
    Integer { bytes: usize },
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Integer { bytes } => bytes,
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

impl View {
    /// One past its last element. Absent if it has none, or that is beyond counting.
    pub fn end(&self) -> Option<usize> {
        self.shape.iter().zip(&self.strides).try_fold(self.offset.checked_add(1)?, |end, (len, &stride)| {
            end.checked_add(len.checked_sub(1)?.checked_mul(stride)?)
        })
    }
}

#[derive(Clone)]
enum Item {
    Mark,
    /// A value that no tensor's layout depends on.
    Other,
    Count(usize),
    Text(Rc<str>),
    /// A tuple, a list, or a dictionary's keys and values in turn, by its index among the collections.
    /// They do not own each other, so no depth of nesting can overflow the stack.
    Collection(usize),
    RebuildTensor,
    RebuildParameter,
    OrderedDict,
    StorageType(Element),
    Storage(Element, Rc<str>),
    Tensor(Rc<View>),
}

pub struct Pickle {
    root: Item,
    collections: Vec<Vec<Item>>,
}

impl Pickle {
    /// Takes one pickle off the front of `input`.
    pub fn read(input: &mut &[u8], contents: Contents) -> Result<Self> {
        let mut machine =
            Machine { input, contents, stack: Vec::new(), memo: HashMap::new(), collections: Vec::new() };
        loop {
            match machine.take(1)?[0] {
                b'.' => break,
                instruction => machine.execute(instruction)?,
            }
        }
        *input = machine.input;
        Ok(Self { root: machine.pop()?, collections: machine.collections })
    }

    pub fn tensor(&self) -> Option<&View> {
        if let Item::Tensor(view) = &self.root { Some(view) } else { None }
    }

    /// The tensors of a dictionary, with their names.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &View)> {
        self.items().chunks(2).filter_map(|entry| match entry {
            [Item::Text(name), Item::Tensor(view)] => Some((&**name, &**view)),
            _ => None,
        })
    }

    /// The strings of a list.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().filter_map(|item| if let Item::Text(text) = item { Some(&**text) } else { None })
    }

    fn items(&self) -> &[Item] {
        if let Item::Collection(index) = self.root { &self.collections[index] } else { &[] }
    }
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

struct Machine<'a> {
    input: &'a [u8],
    contents: Contents,
    stack: Vec<Item>,
    memo: HashMap<usize, Item>,
    collections: Vec<Vec<Item>>,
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
            0x8C | b'U' /* SHORT_BINUNICODE, SHORT_BINSTRING */ => self.text(1)?,
            b')' /* EMPTY_TUPLE */ => self.collect(Vec::new()),
            0x85..=0x87 /* TUPLE1 to TUPLE3 */ => {
                self.last(usize::from(instruction - 0x84)).map(|items| self.collect(items))?
            }
            b't' /* TUPLE */ => self.marked().map(|items| self.collect(items))?,
            b'c' /* GLOBAL */ => global(self.line()?, self.line()?, self.contents)?,
            0x93 /* STACK_GLOBAL */ => match (self.pop()?, self.pop()?) {
                (Item::Text(name), Item::Text(module)) => global(&module, &name, self.contents)?,
                _ => bail!("the pickle names a global wrongly"),
            },
            b'Q' /* BINPERSID */ => storage(self.pop().map(|id| self.items(&id))?)?,
            b'R' /* REDUCE */ => match (self.pop()?, self.pop()?) {
                (_, Item::OrderedDict) => self.collect(Vec::new()),
                (arguments, Item::RebuildTensor) => self.tensor(self.items(&arguments))?,
                (arguments, Item::RebuildParameter) => self.items(&arguments).first().cloned().unwrap_or(Item::Other),
                _ => bail!("the pickle calls something that is not a tensor's constructor"),
            },
            other if self.contents == Contents::OneTensor => {
                bail!("the file does not hold just one dense tensor (pickle instruction {other:#04x})")
            }
            b'}' | b']' /* EMPTY_DICT, EMPTY_LIST */ => self.collect(Vec::new()),
            b'a' /* APPEND */ => return self.last(1).and_then(|items| self.append(items)),
            b's' /* SETITEM */ => return self.last(2).and_then(|items| self.append(items)),
            b'e' | b'u' /* APPENDS, SETITEMS */ => return self.marked().and_then(|items| self.append(items)),
            b'b' /* BUILD */ => return self.pop().map(drop),
            b'G' /* BINFLOAT */ => self.take(8).map(|_| Item::Other)?,
            other => bail!("the file holds more than dense tensors (pickle instruction {other:#04x})"),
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
        let is_count = len <= 8 && bytes.last().is_none_or(|&byte| byte < 0x80);
        Ok(if is_count { Item::Count(little_endian(bytes) as usize) } else { Item::Other })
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

    fn last(&mut self, len: usize) -> Result<Vec<Item>> {
        let first = self.stack.len().checked_sub(len).context("the pickle is malformed")?;
        Ok(self.stack.drain(first..).collect())
    }

    fn marked(&mut self) -> Result<Vec<Item>> {
        let items =
            self.last(self.stack.iter().rev().take_while(|item| !matches!(item, Item::Mark)).count())?;
        self.pop().map(|_mark| items)
    }

    fn collect(&mut self, items: Vec<Item>) -> Item {
        self.collections.push(items);
        Item::Collection(self.collections.len() - 1)
    }

    fn append(&mut self, items: Vec<Item>) -> Result<()> {
        let Some(&Item::Collection(index)) = self.stack.last() else { bail!("the pickle is malformed") };
        self.collections[index].extend(items);
        Ok(())
    }

    fn items(&self, collection: &Item) -> &[Item] {
        if let Item::Collection(index) = collection { &self.collections[*index] } else { &[] }
    }

    fn remember(&mut self, slot: usize) -> Result<()> {
        self.memo.insert(slot, self.stack.last().context("the pickle is malformed")?.clone());
        Ok(())
    }

    fn recall(&mut self, slot_bytes: usize) -> Result<Item> {
        let slot = self.number(slot_bytes)?;
        self.memo.get(&slot).cloned().context("the pickle is malformed")
    }

    fn tensor(&self, arguments: &[Item]) -> Result<Item> {
        let counts = |tuple| -> Option<Vec<usize>> {
            let items = Some(self.items(tuple)).filter(|items| items.len() <= MAX_DIMENSIONS)?;
            items.iter().map(|item| if let Item::Count(count) = item { Some(*count) } else { None }).collect()
        };
        let [Item::Storage(element, key), Item::Count(offset), shape, strides, _requires_grad, _hooks] =
            arguments
        else {
            bail!("the pickle describes a tensor wrongly");
        };
        let (shape, strides) =
            counts(shape).zip(counts(strides)).context("a size or stride is negative or too large")?;
        ensure!(shape.len() == strides.len(), "the pickle describes a tensor wrongly");
        Ok(Item::Tensor(Rc::new(View {
            element: *element,
            key: Rc::clone(key),
            offset: *offset,
            shape,
            strides,
        })))
    }
}

fn global(module: &str, name: &str, contents: Contents) -> Result<Item> {
    let integers = |bytes| Item::StorageType(Element::Integer { bytes });
    Ok(match (module, name) {
        ("torch._utils", "_rebuild_tensor_v2") => Item::RebuildTensor,
        ("collections", "OrderedDict") => Item::OrderedDict,
        ("torch", "HalfStorage") => Item::StorageType(Element::F16),
        ("torch", "BFloat16Storage") => Item::StorageType(Element::Bf16),
        ("torch", "FloatStorage") => Item::StorageType(Element::F32),
        ("torch", "DoubleStorage") => Item::StorageType(Element::F64),
        _ if contents == Contents::OneTensor => {
            bail!("{module}.{name} is not allowed: save one plain, dense tensor of floats")
        }
        ("torch._utils", "_rebuild_parameter") => Item::RebuildParameter,
        ("torch", "BoolStorage" | "ByteStorage" | "CharStorage") => integers(1),
        ("torch", "IntStorage") => integers(4),
        ("torch", "LongStorage") => integers(8),
        _ => bail!("{module:?} {name:?} is not allowed, since only plain tensors are read"),
    })
}

fn storage(id: &[Item]) -> Result<Item> {
    // The format before PyTorch 1.6 ends with a description of a view, which is always empty.
    if let [Item::Text(kind), Item::StorageType(element), Item::Text(key), _device, _len, view @ ..] = id
        && matches!((&**kind, view), ("storage", [] | [Item::Other]))
    {
        return Ok(Item::Storage(*element, Rc::clone(key)));
    }
    bail!("the pickle describes a storage wrongly")
}
