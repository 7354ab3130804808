//! What a run measured. This is the JSON that `--report` writes.

use serde::{Deserialize, Serialize};

/// The timers of one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The version of this format.
    pub version: u32,
    /// Real time since the process started.
    pub wall_s: f64,
    /// CPU time of the whole process.
    pub core_s: f64,
    /// The most memory that the process held.
    pub peak_rss_bytes: u64,
    /// The number of workers.
    pub threads: usize,
    /// Real time before the first node was called.
    pub startup_wall_s: f64,
    /// CPU time before the first node was called, and that of loading components.
    pub startup_core_s: f64,
    /// Every node on an edge, each after those that feed it.
    pub nodes: Vec<NodeReport>,
    /// The edges between them.
    pub edges: Vec<EdgeReport>,
    /// The components that were loaded.
    pub components: Vec<LoadReport>,
    /// The copies between devices, per receiving port.
    pub transfers: Vec<TransferReport>,
    /// In a sharded run, its part of the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<crate::ShardRange>,
}

impl Report {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;
}

/// The timers of one node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    /// Its plain type name.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Where it ran.
    pub device: String,
    /// The device that was asked for, if the node cannot run there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_device: Option<String>,
    /// The form of data that it shared with its neighbours, if it was fused with them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fused: Option<String>,
    /// On a device: `fused` if a hand-written kernel served every call, or else `chain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// For a stand-in, how it differs from the type whose name it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<String>,
    /// Items handled; the end of the stream is not counted.
    pub calls: u64,
    /// Real time inside its calls; on a CUDA device, the time that their work took there.
    pub wall_s: f64,
    /// CPU time of the threads working for it, while they did.
    pub core_s: f64,
    /// Real time inside its longest call.
    pub slowest_s: f64,
    /// Real time that it waited for input, or for a component to load.
    pub starved_s: f64,
    /// Real time that it had its input and waited for room in an output.
    pub blocked_s: f64,
    /// For a node written in Python, real time that its calls waited for the GIL before they began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gil_wait_s: Option<f64>,
    /// Times that it waited to read a value from its device.
    pub host_reads: u64,
    /// Operations that it issued to its device.
    pub device_ops: u64,
    /// The size of what it took.
    pub bytes_in: u64,
    /// The size of what it gave.
    pub bytes_out: u64,
    /// When it ran.
    pub spans: Vec<Span>,
}

impl NodeReport {
    /// Its `Type:name`.
    pub fn id(&self) -> String {
        crate::Id { kind: self.kind.clone(), name: self.name.clone() }.to_string()
    }
}

/// A call; or, in a long run, several in a row with the gaps between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// Microseconds since the process started.
    pub start_us: u64,
    /// Likewise.
    pub end_us: u64,
    /// The worker that made the first call.
    pub worker: usize,
    /// The number of calls.
    pub calls: u64,
}

/// An edge, with its ends as places in [`Report::nodes`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EdgeReport {
    /// The producer.
    pub tail: usize,
    /// Its output.
    pub tail_port: usize,
    /// The receiver.
    pub head: usize,
    /// Its input.
    pub head_port: usize,
}

/// The time taken to load one component.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadReport {
    /// Its plain type name.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Real time.
    pub wall_s: f64,
    /// CPU time.
    pub core_s: f64,
    /// When it was loaded.
    pub spans: Vec<Span>,
}

/// The copies from one device to another on one edge.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TransferReport {
    /// The device that the tensors were on.
    pub from: String,
    /// The device that they were copied to.
    pub to: String,
    /// The receiver, as `Type:name`.
    pub node: String,
    /// The receiver's input.
    pub port: usize,
    /// The node at the edge's tail, as `Type:name`.
    pub sender: String,
    /// Tensors copied.
    pub count: u64,
    /// Their size.
    pub bytes: u64,
    /// Real time spent copying, which is in no node's `wall_s`.
    pub wall_s: f64,
}
