//! A folder to run `wcflow` in.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use wcflow::prelude::*;
use wcflow_io::{ArchiveWriter, ArrayFile, Container};

pub struct Sandbox(tempfile::TempDir);

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

pub fn array<T: Element>(shape: &[usize], values: &[T]) -> Array {
    Array::from_slice(shape, values).unwrap()
}

pub fn floats(array: &Array) -> &[f32] {
    array.as_slice().unwrap()
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("wcflow é ").tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn files(&self) -> Vec<String> {
        let names = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// Writes an archive of these arrays, in this order.
    pub fn save(&self, name: &str, arrays: &[(impl AsRef<str>, Array)]) {
        let path = self.path(name);
        let container = Container::of(name.as_ref()).unwrap();
        let mut writer =
            ArchiveWriter::new(container, File::create(&path).unwrap(), &path, 1).unwrap();
        for (name, array) in arrays {
            Context::standalone(1, |cx| writer.add_array(name.as_ref(), array, cx)).unwrap();
        }
        writer.finish().unwrap();
    }

    pub fn load(&self, name: &str) -> BTreeMap<String, Array> {
        Context::standalone(1, |cx| {
            let file = ArrayFile::open(&self.path(name), cx).unwrap();
            file.names().map(|name| (name.into(), file.read(name, cx).unwrap())).collect()
        })
    }

    /// Writes `graph.json`: the entries with one input or output in a line, beside the `others`.
    pub fn chain(&self, nodes: &[Value], others: &[Value]) {
        let end = |node: &Value| json!({"node": format!("{}:{}", node["type"].as_str().unwrap(), node["name"].as_str().unwrap_or(""))});
        let edges: Vec<_> = nodes
            .windows(2)
            .map(|pair| json!({"tail": end(&pair[0]), "head": end(&pair[1])}))
            .collect();
        let run = [
            json!({"type": "TbbFlow", "data": {"edges": edges}}),
            json!({"type": "wire-cell", "data": {"apps": ["TbbFlow"]}}),
        ];
        self.write("graph.json", Value::from([nodes, others, &run].concat()).to_string());
    }

    pub fn command(&self, words: &[&str]) -> Command {
        self.subcommand("run", words)
    }

    pub fn subcommand(&self, name: &str, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wcflow"));
        command.arg(name).args(words).current_dir(self.0.path()).env_clear();
        command
    }

    /// Runs `wcflow run` with these words, which must succeed.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> Printed {
        let output = self.command(words).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{stderr}");
        Printed { stdout, stderr }
    }

    /// Runs a command that must fail with one error that holds all `parts`, and leave no file.
    #[track_caller]
    pub fn refuses(&self, words: &[&str], parts: &[&str]) {
        let before = self.files();
        let output = self.command(words).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {stderr}", output.status);
        assert!(stderr.matches("error: ").count() == 1 && !stderr.contains("panic"), "{stderr}");
        assert!(parts.iter().all(|part| stderr.contains(part)), "{stderr} lacks one of {parts:?}");
        assert_eq!(self.files(), before);
    }
}
