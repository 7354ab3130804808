//! Drives the Jsonnet evaluator: imports, arguments and the native function.

use std::collections::HashMap;

use anyhow::{Context as _, Error, Result, anyhow};
use rsjsonnet_lang::arena::Arena;
use rsjsonnet_lang::interner::InternedStr;
use rsjsonnet_lang::program::{
    AnalyzeError, Callbacks, EvalError, EvalErrorKind, EvalStackTraceItem, ImportError, LoadError,
    NativeError, Program, Thunk, Value,
};
use rsjsonnet_lang::span::{SpanContextId, SpanId};
use rsjsonnet_lang::{ast, lexer::Lexer, parser::Parser};
use wcflow_core::{Port, did_you_mean, listed, printable};

use crate::{Argument, Loader, Origin, Pipes, diagnostics};

/// Wire-Cell's limit; its larger graphs need far more than Jsonnet's usual 500.
pub(crate) const MAX_FRAMES: usize = 100_000;
/// The parser recurses on nested expressions. Untouched stack costs nothing.
const STACK_BYTES: usize = 256 << 20;

struct File {
    name: String,
    text: String,
    origin: Option<Origin>,
}

struct Evaluation<'a, 'p> {
    loader: &'a Loader<'a>,
    pipes: &'a Pipes,
    files: HashMap<SpanContextId, File>,
    imported: HashMap<Origin, Thunk<'p>>,
    /// Why an import failed; the evaluator's own error only says that it did.
    import_failure: Option<Error>,
}

pub(crate) fn evaluate(
    loader: &Loader,
    pipes: &Pipes,
    origin: &Origin,
) -> Result<serde_json::Value> {
    // The caller may listen to this job's warnings alone.
    let log = tracing::dispatcher::get_default(tracing::Dispatch::clone);
    let work = || tracing::dispatcher::with_default(&log, || manifest(loader, pipes, origin));
    let json = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = thread.spawn_scoped(scope, work)?;
        thread.join().map_err(|_| anyhow!("{}: the evaluator failed", loader.name(origin)))?
    })?;
    crate::parse_json(&json, &loader.name(origin))
}

fn manifest(loader: &Loader, pipes: &Pipes, origin: &Origin) -> Result<String> {
    let arena = Arena::new();
    let program = &mut Program::new(&arena);
    program.set_max_stack(MAX_FRAMES);
    program.register_native_func(program.intern_str("ports"), &[program.intern_str("node")]);
    let mut evaluation = Evaluation {
        loader,
        pipes,
        files: HashMap::new(),
        imported: HashMap::new(),
        import_failure: None,
    };

    for (name, value) in &loader.variables {
        let thunk = evaluation.argument(program, name, value)?;
        program.add_ext_var(program.intern_str(name), &thunk);
    }
    let mut arguments = Vec::new();
    for (name, value) in &loader.arguments {
        arguments.push((program.intern_str(name), evaluation.argument(program, name, value)?));
    }
    let root = evaluation.load(program, origin)?;
    let json = program.eval_value(&root, &mut evaluation).and_then(|mut value| {
        if value.is_function() {
            value = program.eval_call(&root, &[], &arguments, &mut evaluation)?;
        } else if !arguments.is_empty() {
            let name = loader.name(origin);
            let unused = listed(loader.arguments.keys());
            tracing::warn!("{name} takes no arguments, so it does not use {unused}");
        }
        program.manifest_json(&value, false)
    });
    json.map_err(|error| evaluation.explain(program, origin, &error))
}

/// The parameters of a file that is plainly a function, each with the code of its default.
pub fn parameters(text: &str) -> Option<Vec<(String, Option<String>)>> {
    let arena = Arena::new();
    let ast_arena = Arena::new();
    let interner = rsjsonnet_lang::interner::StrInterner::new();
    let spans = &mut rsjsonnet_lang::span::SpanManager::new();
    let (context, _) = spans.insert_source_context(text.len());
    let lexer = Lexer::new(&arena, &ast_arena, &interner, spans, context, text.as_bytes());
    let tokens = lexer.lex_to_eof(false).ok()?;
    let root = Parser::new(&arena, &ast_arena, &interner, spans, tokens).parse_root_expr().ok()?;
    let mut expression = &root;
    while let ast::ExprKind::Local(_, body) = expression.kind {
        expression = body;
    }
    let ast::ExprKind::Func(parameters, _) = expression.kind else { return None };
    let code = |default: &ast::Expr| {
        let (_, start, end) = spans.get_span(default.span);
        text[start..end].into()
    };
    Some(
        parameters
            .iter()
            .map(|p| (p.name.value.value().into(), p.default_value.as_ref().map(code)))
            .collect(),
    )
}

impl<'p> Evaluation<'_, 'p> {
    fn parse(&mut self, program: &mut Program<'p>, file: File) -> Result<Thunk<'p>> {
        crate::nesting::check(&file.text).with_context(|| file.name.clone())?;
        self.parse_after(0, program, file)
    }

    /// Parses a file in which so many repeated parameters have been renamed.
    fn parse_after(
        &mut self,
        repeats: usize,
        program: &mut Program<'p>,
        mut file: File,
    ) -> Result<Thunk<'p>> {
        const MAX_REPEATS: usize = 20;
        let (context, _) = program.span_manager_mut().insert_source_context(file.text.len());
        let thunk = program.load_source(context, file.text.as_bytes(), true, &file.name);
        // Wire-Cell's evaluator lets a function repeat a parameter, and its jobs do. The first counts.
        if let Err(LoadError::Analyze(AnalyzeError::RepeatedParamName { repeated_span, .. })) =
            thunk
            && repeats < MAX_REPEATS
        {
            let (_, start, end) = program.span_manager().get_span(repeated_span);
            file.text.insert_str(end, &format!("_repeated_{start}"));
            return self.parse_after(repeats + 1, program, file);
        }
        self.files.insert(context, file);
        thunk.map_err(|error| {
            let (span, message) = diagnostics::of_load(&error);
            anyhow!("{}: {message}", self.locate(program, span).unwrap_or_default())
        })
    }

    fn load(&mut self, program: &mut Program<'p>, origin: &Origin) -> Result<Thunk<'p>> {
        let key = match origin {
            Origin::File(path) => Origin::File(path.canonicalize().unwrap_or(path.clone())),
            built_in => built_in.clone(),
        };
        if let Some(thunk) = self.imported.get(&key) {
            return Ok(thunk.clone());
        }
        let name = self.loader.name(origin);
        let text = self.loader.text(origin, self.pipes)?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let thunk = self.parse(program, File { name, text, origin: Some(origin.clone()) })?;
        self.imported.insert(key, thunk.clone());
        Ok(thunk)
    }

    fn argument(
        &mut self,
        program: &mut Program<'p>,
        name: &str,
        value: &Argument,
    ) -> Result<Thunk<'p>> {
        match value {
            Argument::Text(text) => Ok(program.value_to_thunk(&Value::string(text))),
            Argument::Code(code) => {
                let name = format!("the code of {name:?}");
                self.parse(program, File { name, text: code.clone(), origin: None })
            }
        }
    }

    /// `file:line:column`, unless the span is in the standard library.
    fn locate(&self, program: &Program, span: SpanId) -> Option<String> {
        let (context, start, _) = program.span_manager().get_span(span);
        let file = self.files.get(&context)?;
        let before = String::from_utf8_lossy(&file.text.as_bytes()[..start]);
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        Some(format!("{}:{}:{column}", file.name, before.matches('\n').count() + 1))
    }

    /// The name that a call is made by, such as `wc.fanin`.
    fn callee(&self, program: &Program, call: SpanId) -> Option<&str> {
        let (context, start, end) = program.span_manager().get_span(call);
        let (name, _) = self.files.get(&context)?.text.get(start..end)?.split_once('(')?;
        let is_name = name.trim().chars().all(|c| c.is_ascii_alphanumeric() || "._$".contains(c));
        Some(name.trim()).filter(|name| is_name && !name.is_empty())
    }

    fn explain(&mut self, program: &Program, root: &Origin, error: &EvalError) -> Error {
        const MAX_CALLERS: usize = 5;
        let name = self.loader.name(root);
        let known = || self.loader.text(root, self.pipes).ok().and_then(|text| parameters(&text));
        match &error.kind {
            EvalErrorKind::UnknownCallParam { span: None, param_name } => {
                let known = known().map(|known| {
                    let known: Vec<_> = known.into_iter().map(|(name, _)| name).collect();
                    format!("{}; it takes {}", did_you_mean(param_name, &known), listed(&known))
                });
                return anyhow!(
                    "{name} has no argument {param_name:?}{}",
                    known.unwrap_or_default()
                );
            }
            EvalErrorKind::CallParamNotBound { span: None, param_name } => {
                return anyhow!(
                    "{name} needs the argument {param_name:?}: pass -A {param_name}=..."
                );
            }
            _ => {}
        }
        let (span, mut message) = diagnostics::of_evaluation(&error.kind);
        message = printable(&message);
        if let Some(failure) = self.import_failure.take() {
            message = format!("{failure:#}");
        }
        if diagnostics::is_about_arguments(&error.kind)
            && let Some(callee) = span.and_then(|call| self.callee(program, call))
        {
            message = format!("{callee}: {message}");
        }
        let callers = error.stack_trace.iter().rev().filter_map(diagnostics::span_of_frame);
        let places = span.into_iter().chain(callers).filter_map(|span| self.locate(program, span));
        let mut places: Vec<_> = places.take(50).collect();
        places.dedup();
        let callers = places.iter().skip(1).take(MAX_CALLERS);
        let callers: String = callers.map(|place| format!("\n  from {place}")).collect();
        anyhow!("{}: {message}{callers}", places.first().unwrap_or(&name))
    }

    /// Looks beside the importing file first.
    fn find_import(&self, program: &Program, from: SpanId, name: &str) -> Result<Origin> {
        let (context, ..) = program.span_manager().get_span(from);
        let beside = match self.files.get(&context).and_then(|file| file.origin.as_ref()) {
            Some(Origin::File(path)) => {
                let path = path.with_file_name(name);
                let is_there = self.loader.search.files().exists(&path) && !path.is_dir();
                is_there.then_some(Origin::File(path))
            }
            Some(Origin::BuiltIn(_)) => self.loader.find_built_in(name),
            None => None,
        };
        match beside.or_else(|| self.loader.find(name)) {
            Some(origin) => Ok(origin),
            None => self.loader.search.require(name).map(Origin::File).context("import"),
        }
    }

    fn keep_failure<T>(&mut self, outcome: Result<T>) -> Result<T, ImportError> {
        outcome.map_err(|error| {
            self.import_failure = Some(error);
            ImportError
        })
    }
}

impl<'p> Callbacks<'p> for Evaluation<'_, 'p> {
    fn import(
        &mut self,
        program: &mut Program<'p>,
        from: SpanId,
        name: &str,
    ) -> Result<Thunk<'p>, ImportError> {
        let thunk =
            self.find_import(program, from, name).and_then(|found| self.load(program, &found));
        self.keep_failure(thunk)
    }

    fn import_str(
        &mut self,
        program: &mut Program<'p>,
        from: SpanId,
        name: &str,
    ) -> Result<String, ImportError> {
        let text = self
            .find_import(program, from, name)
            .and_then(|found| self.loader.text(&found, self.pipes));
        self.keep_failure(text)
    }

    fn import_bin(
        &mut self,
        program: &mut Program<'p>,
        from: SpanId,
        name: &str,
    ) -> Result<Vec<u8>, ImportError> {
        let found = self.find_import(program, from, name);
        let bytes = found.and_then(|found| self.loader.bytes(&found, self.pipes));
        self.keep_failure(bytes)
    }

    fn trace(&mut self, program: &mut Program<'p>, message: &str, stack: &[EvalStackTraceItem]) {
        let mut spans = stack.iter().rev().filter_map(diagnostics::span_of_frame);
        let place = spans.find_map(|span| self.locate(program, span)).unwrap_or_default();
        tracing::warn!("TRACE: {place} {message}");
    }

    /// `ports(node)`: the kinds of a node's `inputs` and `outputs`, or null if it is at fault.
    fn native_call(
        &mut self,
        program: &mut Program<'p>,
        _: InternedStr<'p>,
        arguments: &[Value<'p>],
    ) -> Result<Value<'p>, NativeError> {
        let node = program.manifest_json(&arguments[0], false).map_err(|_| NativeError)?;
        let node: serde_json::Value = serde_json::from_str(&node).map_err(|_| NativeError)?;
        let registry = self.loader.registry.zip(node["type"].as_str());
        let Some(ports) = registry.and_then(|(registry, kind)| registry.ports(kind, &node["data"]))
        else {
            return Ok(Value::null());
        };
        let mut side = |name, ports: &[Port]| {
            let kinds: Vec<_> = ports.iter().map(|port| Value::string(port.kind)).collect();
            (program.intern_str(name), program.make_array(&kinds))
        };
        let fields = [side("inputs", &ports.inputs), side("outputs", &ports.outputs)];
        Ok(program.make_object(&fields))
    }
}
