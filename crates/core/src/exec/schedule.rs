//! Decides which task may run, and moves items along edges. It never blocks and calls no node.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, TrySendError, bounded};

use super::pool::Ticket;
use crate::graph::{Link, Wiring};
use crate::{Item, Outbox};

/// One edge: first in, first out.
struct Edge {
    link: Link,
    sender: Sender<Item>,
    receiver: Receiver<Item>,
    /// What did not fit in the channel: a call gave several items, or had to run to end a stall.
    overflow: VecDeque<Item>,
    /// The one item of a constant port.
    held: Option<Item>,
    closed: bool,
}

impl Edge {
    fn push(&mut self, item: Item) {
        if !self.overflow.is_empty() {
            self.overflow.push_back(item);
        } else if let Err(TrySendError::Full(item)) = self.sender.try_send(item) {
            self.overflow.push_back(item);
        }
    }

    fn pop(&mut self) -> Option<Item> {
        if self.link.constant {
            return self.held.clone();
        }
        let item = self.receiver.try_recv().ok()?;
        if let Some(next) = self.overflow.pop_front() {
            self.sender.try_send(next).expect("the channel has just lost an item");
        }
        Some(item)
    }

    fn has_item(&self) -> bool {
        self.held.is_some() || !self.receiver.is_empty()
    }

    /// Whether the head must wait to learn what comes next.
    fn is_pending(&self) -> bool {
        !self.has_item() && !self.closed
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    Scheduled,
    Done,
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Input,
    Room,
}

struct Task {
    wiring: Wiring,
    phase: Phase,
    /// By port.
    inputs: Vec<usize>,
    /// In the order of their ports.
    outputs: Vec<usize>,
    unmet: usize,
    dependents: Vec<usize>,
    /// What it waits for, and since when.
    waiting: Option<(Wait, Instant)>,
    /// By [`Wait`].
    waited: [Duration; 2],
}

/// What a scheduled task is to do.
pub(super) enum Step {
    /// A call with these inputs; for a component, loading.
    Call(Vec<Item>),
    /// Its inputs have ended.
    Finish,
    /// Its inputs disagree on the length of the stream.
    Fail(String),
}

enum Inputs {
    Pending,
    Ready,
    Ended,
    Uneven { ended: usize, more: usize },
}

pub(super) struct Schedule {
    tasks: Vec<Task>,
    edges: Vec<Edge>,
    /// The free permits of each semaphore, and the tasks that wait for one.
    gates: Vec<(usize, Vec<usize>)>,
    scheduled: usize,
}

impl Schedule {
    pub fn new(wirings: Vec<Wiring>, links: &[Link], gates: &[usize], capacity: usize) -> Self {
        let task = |wiring: Wiring| Task {
            unmet: wiring.after.len(),
            wiring,
            phase: Phase::Waiting,
            inputs: vec![],
            outputs: vec![],
            dependents: vec![],
            waiting: None,
            waited: Default::default(),
        };
        let mut tasks: Vec<_> = wirings.into_iter().map(task).collect();
        for index in 0..tasks.len() {
            for earlier in tasks[index].wiring.after.clone() {
                tasks[earlier].dependents.push(index);
            }
        }
        let mut links = links.to_vec();
        links.sort_by_key(|link| link.head_port);
        let edges = links.into_iter().enumerate().map(|(index, link)| {
            tasks[link.tail].outputs.push(index);
            tasks[link.head].inputs.push(index);
            let (sender, receiver) = bounded(capacity);
            Edge { link, sender, receiver, overflow: VecDeque::new(), held: None, closed: false }
        });
        let edges: Vec<_> = edges.collect();
        tasks.iter_mut().for_each(|task| task.outputs.sort_by_key(|&e| edges[e].link.tail_port));
        let gates = gates.iter().map(|&permits| (permits, vec![])).collect();
        Self { tasks, edges, gates, scheduled: 0 }
    }

    /// The tasks that can run at the start.
    pub fn start(&mut self) -> Vec<Ticket> {
        self.offer(0..self.tasks.len())
    }

    /// Whether no task runs or is about to.
    pub fn is_idle(&self) -> bool {
        self.scheduled == 0
    }

    fn inputs(&self, task: usize) -> Inputs {
        let edges = || self.tasks[task].inputs.iter().map(|&edge| &self.edges[edge]);
        let port = |edge: &Edge| edge.link.head_port;
        if edges().all(Edge::has_item) {
            return Inputs::Ready;
        }
        let more = edges().find(|edge| edge.has_item() && !edge.link.constant).map(port);
        match (edges().find(|edge| !edge.has_item() && edge.closed).map(port), more) {
            (Some(ended), Some(more)) => Inputs::Uneven { ended, more },
            _ if edges().any(Edge::is_pending) => Inputs::Pending,
            _ => Inputs::Ended,
        }
    }

    /// What keeps a task from running, if anything.
    fn obstacle(&self, index: usize) -> Option<Wait> {
        let task = &self.tasks[index];
        let is_full = |&edge: &usize| self.edges[edge].sender.is_full();
        match self.inputs(index) {
            _ if task.unmet > 0 => Some(Wait::Input),
            Inputs::Pending => Some(Wait::Input),
            Inputs::Ready => task.outputs.iter().any(is_full).then_some(Wait::Room),
            Inputs::Ended | Inputs::Uneven { .. } => None,
        }
    }

    fn note_wait(&mut self, index: usize, wait: Option<Wait>) {
        let task = &mut self.tasks[index];
        if task.waiting.map(|(old, _)| old) != wait {
            let now = Instant::now();
            if let Some((old, since)) = std::mem::replace(&mut task.waiting, wait.map(|w| (w, now)))
            {
                task.waited[old as usize] += now - since;
            }
        }
    }

    /// How long a task has waited for input, and for room.
    pub fn waited(&self, index: usize) -> [Duration; 2] {
        self.tasks[index].waited
    }

    /// Schedules those of the candidates that can run.
    fn offer(&mut self, candidates: impl IntoIterator<Item = usize>) -> Vec<Ticket> {
        let ready = |task: usize| {
            if self.tasks[task].phase != Phase::Waiting {
                return None;
            }
            match self.obstacle(task) {
                None => return self.ticket(task),
                wait => self.note_wait(task, wait),
            }
            None
        };
        candidates.into_iter().filter_map(ready).collect()
    }

    fn ticket(&mut self, index: usize) -> Option<Ticket> {
        self.note_wait(index, None);
        let task = &mut self.tasks[index];
        if let Some(&shut) = task.wiring.gates.iter().find(|&&gate| self.gates[gate].0 == 0) {
            self.gates[shut].1.push(index);
            return None;
        }
        task.wiring.gates.iter().for_each(|&gate| self.gates[gate].0 -= 1);
        task.phase = Phase::Scheduled;
        self.scheduled += 1;
        Some(Ticket { rank: task.wiring.rank, task: index })
    }

    /// Takes the inputs of a scheduled task. Also gives the tasks that now have room.
    pub fn begin(&mut self, task: usize) -> (Step, Vec<Ticket>) {
        match self.inputs(task) {
            Inputs::Ready => {
                let inputs = &self.tasks[task].inputs;
                let items = inputs.iter().filter_map(|&edge| self.edges[edge].pop()).collect();
                let tails: Vec<_> = inputs.iter().map(|&edge| self.edges[edge].link.tail).collect();
                (Step::Call(items), self.offer(tails))
            }
            Inputs::Uneven { ended, more } => {
                let message = format!("input {ended} has ended, but input {more} has more items");
                (Step::Fail(message), vec![])
            }
            Inputs::Ended | Inputs::Pending => (Step::Finish, vec![]),
        }
    }

    /// Puts a call's items on their edges. A constant port that gets a second is returned.
    fn deliver(&mut self, task: usize, items: Vec<(usize, Item)>) -> Result<(), Link> {
        for (port, item) in items {
            let outputs = &self.tasks[task].outputs;
            let before = |port| outputs.partition_point(|&e| self.edges[e].link.tail_port < port);
            let edges = &outputs[before(port)..before(port + 1)];
            // The last edge gets the item itself, so that a lone receiver may change it in place.
            for (&edge, item) in edges.iter().zip(std::iter::repeat_n(item, edges.len())) {
                let edge = &mut self.edges[edge];
                if !edge.link.constant {
                    edge.push(item);
                } else if edge.held.replace(item).is_some() {
                    return Err(edge.link);
                }
            }
        }
        Ok(())
    }

    /// Ends a task's step, and gives the tasks that can run because of it.
    pub fn end(&mut self, index: usize, out: Outbox) -> Result<Vec<Ticket>, Link> {
        self.deliver(index, out.items)?;
        self.scheduled -= 1;
        let task = &mut self.tasks[index];
        task.phase = if out.ended { Phase::Done } else { Phase::Waiting };
        let mut candidates: Vec<_> =
            task.outputs.iter().map(|&e| self.edges[e].link.head).collect();
        for &gate in &task.wiring.gates {
            let (permits, waiting) = &mut self.gates[gate];
            *permits += 1;
            candidates.append(waiting);
        }
        if out.ended {
            task.outputs.iter().for_each(|&edge| self.edges[edge].closed = true);
            for dependent in std::mem::take(&mut task.dependents) {
                self.tasks[dependent].unmet -= 1;
                candidates.push(dependent);
            }
        }
        candidates.push(index);
        let mut tickets = self.offer(candidates);
        if self.is_idle() {
            tickets.extend(self.stalled().and_then(|task| self.ticket(task)));
        }
        Ok(tickets)
    }

    /// When nothing can run but the graph has not ended, the task to run though an output is full.
    ///
    /// That happens when one branch of a fork holds items back. Following what a sink waits for
    /// upstream finds the fork, so only the queue that has to grow does.
    fn stalled(&self) -> Option<usize> {
        let unfinished = self.tasks.iter().enumerate().filter(|(_, t)| t.phase == Phase::Waiting);
        let (mut task, _) =
            unfinished.min_by_key(|(_, t)| (t.wiring.stage, !t.outputs.is_empty()))?;
        loop {
            let mut inputs = self.tasks[task].inputs.iter().map(|&edge| &self.edges[edge]);
            match inputs.find(|edge| edge.is_pending()) {
                Some(edge) => task = edge.link.tail,
                None => return Some(task),
            }
        }
    }
}
