//! The items between two nodes: first in, first out.

use std::collections::VecDeque;

use crossbeam::channel::{Receiver, Sender, TrySendError, bounded};

use crate::Item;
use crate::graph::Link;

pub(super) struct Edge {
    pub link: Link,
    /// An item that the head has put back, and takes first.
    unread: Option<Item>,
    sender: Sender<Item>,
    receiver: Receiver<Item>,
    /// What did not fit in the channel: a call gave several items, or had to run to end a stall.
    overflow: VecDeque<Item>,
    /// The one item of a constant port.
    held: Option<Item>,
    closed: bool,
}

/// What an edge has for its head.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Supply {
    /// Nothing yet.
    Pending,
    /// The next item of a stream.
    Item,
    /// The item of a constant port.
    Constant,
    /// Nothing, and nothing more will come.
    Ended,
}

impl Edge {
    pub fn new(link: Link, capacity: usize) -> Self {
        let (sender, receiver) = bounded(capacity);
        let overflow = VecDeque::new();
        Self { link, unread: None, sender, receiver, overflow, held: None, closed: false }
    }

    /// Gives false if a constant port has its item already.
    pub fn push(&mut self, item: Item) -> bool {
        if self.link.constant {
            return self.held.replace(item).is_none();
        }
        if !self.overflow.is_empty() {
            self.overflow.push_back(item);
        } else if let Err(TrySendError::Full(item)) = self.sender.try_send(item) {
            self.overflow.push_back(item);
        }
        true
    }

    pub fn pop(&mut self) -> Option<Item> {
        if self.link.constant {
            return self.held.clone();
        }
        if self.unread.is_some() {
            return self.unread.take();
        }
        let item = self.receiver.try_recv().ok()?;
        if let Some(next) = self.overflow.pop_front() {
            self.sender.try_send(next).expect("the channel has just lost an item");
        }
        Some(item)
    }

    /// Undoes a `pop`.
    pub fn put_back(&mut self, item: Item) {
        if !self.link.constant {
            self.unread = Some(item);
        }
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn is_full(&self) -> bool {
        self.sender.is_full()
    }

    pub fn supply(&self) -> Supply {
        if self.held.is_some() {
            Supply::Constant
        } else if self.unread.is_some() || !self.receiver.is_empty() {
            Supply::Item
        } else if self.closed {
            Supply::Ended
        } else {
            Supply::Pending
        }
    }
}
