//! Decides which task may run, and moves items along edges. It never blocks and calls no node.
//!
//! Each task keeps counts of its edges' states, so that moving an item costs the same however many
//! ports the nodes at its ends have.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::edge::{Edge, Supply};
use crate::graph::{Link, Wiring};
use crate::pool::ReadyTask;
use crate::{Item, Outbox};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    /// In the queue of a semaphore.
    AtGate,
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
    /// The number of its inputs with each [`Supply`].
    supplies: [usize; 4],
    full_outputs: usize,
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
    /// One has ended, and another has more items.
    Uneven,
}

/// A semaphore.
struct Gate {
    permits: usize,
    queue: VecDeque<usize>,
}

pub(super) struct Schedule {
    tasks: Vec<Task>,
    edges: Vec<Edge>,
    gates: Vec<Gate>,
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
            supplies: [0; 4],
            full_outputs: 0,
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
            tasks[link.head].supplies[Supply::Pending as usize] += 1;
            Edge::new(link, capacity)
        });
        let edges: Vec<_> = edges.collect();
        tasks.iter_mut().for_each(|task| task.outputs.sort_by_key(|&e| edges[e].link.tail_port));
        let gates = gates.iter().map(|&permits| Gate { permits, queue: VecDeque::new() }).collect();
        Self { tasks, edges, gates, scheduled: 0 }
    }

    /// The tasks that can run at the start.
    pub fn start(&mut self) -> Vec<ReadyTask> {
        self.offer(0..self.tasks.len())
    }

    /// Whether no task runs or is about to.
    pub fn is_idle(&self) -> bool {
        self.scheduled == 0
    }

    /// A task that has not ended, if there is one.
    pub fn unfinished(&self) -> Option<usize> {
        self.tasks.iter().position(|task| task.phase != Phase::Done)
    }

    /// Changes an edge, and keeps the counts of the tasks at its ends true.
    fn change_edge<R>(&mut self, index: usize, change: impl FnOnce(&mut Edge) -> R) -> R {
        let edge = &mut self.edges[index];
        let Link { tail, head, .. } = edge.link;
        self.tasks[head].supplies[edge.supply() as usize] -= 1;
        self.tasks[tail].full_outputs -= usize::from(edge.is_full());
        let result = change(edge);
        self.tasks[head].supplies[edge.supply() as usize] += 1;
        self.tasks[tail].full_outputs += usize::from(edge.is_full());
        result
    }

    fn inputs(&self, task: usize) -> Inputs {
        let any = |supply: Supply| self.tasks[task].supplies[supply as usize] > 0;
        if any(Supply::Ended) && any(Supply::Item) {
            Inputs::Uneven
        } else if any(Supply::Pending) {
            Inputs::Pending
        } else if any(Supply::Ended) {
            Inputs::Ended
        } else {
            Inputs::Ready
        }
    }

    /// The first input of a task that has this supply.
    fn input_with(&self, task: usize, supply: Supply) -> Option<Link> {
        let mut edges = self.tasks[task].inputs.iter().map(|&edge| &self.edges[edge]);
        edges.find(|edge| edge.supply() == supply).map(|edge| edge.link)
    }

    /// What keeps a task from running, if anything.
    fn obstacle(&self, index: usize) -> Option<Wait> {
        let task = &self.tasks[index];
        match self.inputs(index) {
            _ if task.unmet > 0 => Some(Wait::Input),
            Inputs::Pending => Some(Wait::Input),
            Inputs::Ready if task.full_outputs > 0 => Some(Wait::Room),
            Inputs::Ready | Inputs::Ended | Inputs::Uneven => None,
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
    fn offer(&mut self, candidates: impl IntoIterator<Item = usize>) -> Vec<ReadyTask> {
        let ready = |task: usize| {
            if self.tasks[task].phase != Phase::Waiting {
                return None;
            }
            match self.obstacle(task) {
                None => return self.try_schedule(task),
                wait => self.note_wait(task, wait),
            }
            None
        };
        candidates.into_iter().filter_map(ready).collect()
    }

    fn try_schedule(&mut self, index: usize) -> Option<ReadyTask> {
        self.note_wait(index, None);
        let task = &mut self.tasks[index];
        let shut = task.wiring.gates.iter().find(|&&gate| self.gates[gate].permits == 0);
        if let Some(&shut) = shut {
            self.gates[shut].queue.push_back(index);
            task.phase = Phase::AtGate;
            return None;
        }
        task.wiring.gates.iter().for_each(|&gate| self.gates[gate].permits -= 1);
        task.phase = Phase::Scheduled;
        self.scheduled += 1;
        Some(ReadyTask { rank: task.wiring.rank, task: index })
    }

    /// Schedules tasks from a semaphore's queue while it has permits.
    fn admit(&mut self, gate: usize, ready_tasks: &mut Vec<ReadyTask>) {
        while self.gates[gate].permits > 0
            && let Some(task) = self.gates[gate].queue.pop_front()
        {
            ready_tasks.extend(self.try_schedule(task));
        }
    }

    /// Takes the inputs of a scheduled task. Also gives the tasks that now have room.
    pub fn begin(&mut self, task: usize) -> (Step, Vec<ReadyTask>) {
        match self.inputs(task) {
            Inputs::Ready => {
                let mut items = Vec::new();
                let mut tails = Vec::new();
                for port in 0..self.tasks[task].inputs.len() {
                    let edge = self.tasks[task].inputs[port];
                    items.extend(self.change_edge(edge, Edge::pop));
                    tails.push(self.edges[edge].link.tail);
                }
                (Step::Call(items), self.offer(tails))
            }
            Inputs::Uneven => {
                let port = |supply| self.input_with(task, supply).map_or(0, |link| link.head_port);
                let ended = port(Supply::Ended);
                let more = port(Supply::Item);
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
            let places = before(port)..before(port + 1);
            // The last edge gets the item itself, so that a lone receiver may change it in place.
            let copies = std::iter::repeat_n(item, places.len());
            for (place, item) in places.zip(copies) {
                let edge = self.tasks[task].outputs[place];
                if !self.change_edge(edge, |edge| edge.push(item)) {
                    return Err(self.edges[edge].link);
                }
            }
        }
        Ok(())
    }

    /// Ends a task's step, and gives the tasks that can run because of it.
    pub fn end(&mut self, index: usize, out: Outbox) -> Result<Vec<ReadyTask>, Link> {
        self.deliver(index, out.items)?;
        for (port, item) in out.unread {
            self.change_edge(self.tasks[index].inputs[port], |edge| edge.put_back(item));
        }
        self.scheduled -= 1;
        let task = &mut self.tasks[index];
        task.phase = if out.ended { Phase::Done } else { Phase::Waiting };
        let gates = task.wiring.gates.clone();
        gates.iter().for_each(|&gate| self.gates[gate].permits += 1);
        let mut candidates: Vec<_> =
            task.outputs.iter().map(|&edge| self.edges[edge].link.head).collect();
        if out.ended {
            for edge in task.outputs.clone() {
                self.change_edge(edge, Edge::close);
            }
            for dependent in std::mem::take(&mut self.tasks[index].dependents) {
                self.tasks[dependent].unmet -= 1;
                candidates.push(dependent);
            }
        }
        let mut ready_tasks = self.offer(candidates);
        gates.into_iter().for_each(|gate| self.admit(gate, &mut ready_tasks));
        ready_tasks.extend(self.offer([index]));
        if self.is_idle() {
            ready_tasks.extend(self.stalled().and_then(|task| self.try_schedule(task)));
        }
        Ok(ready_tasks)
    }

    /// When nothing can run but the graph has not ended, the task to run though an output is full.
    ///
    /// That happens when one branch of a fork holds items back. Following what a sink waits for
    /// upstream finds the fork, so only the queue that has to grow does.
    fn stalled(&self) -> Option<usize> {
        let unfinished = self.tasks.iter().enumerate().filter(|(_, t)| t.phase == Phase::Waiting);
        let (mut task, _) =
            unfinished.min_by_key(|(_, t)| (t.wiring.stage, !t.outputs.is_empty()))?;
        while let Some(link) = self.input_with(task, Supply::Pending) {
            task = link.tail;
        }
        Some(task)
    }
}
