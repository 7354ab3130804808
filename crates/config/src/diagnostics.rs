//! Words for the evaluator's errors, which it gives only as data.

use rsjsonnet_lang::lexer::LexError as Lex;
use rsjsonnet_lang::parser::{ActualToken, ExpectedToken, ParseError};
use rsjsonnet_lang::program::{
    AnalyzeError as Analyze, EvalErrorKind as Eval, EvalStackTraceItem as Frame, LoadError,
};
use rsjsonnet_lang::span::SpanId;
use wcflow_core::listed;

use crate::jsonnet::MAX_FRAMES;

/// A variant's name as words: `UnfinishedString { .. }` gives `unfinished string`.
fn words(variant: &impl std::fmt::Debug) -> String {
    let debug = format!("{variant:?}");
    let name = debug.chars().take_while(char::is_ascii_alphanumeric);
    let spaced = name.flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c]));
    spaced.collect::<String>().trim().to_lowercase()
}

pub(crate) fn of_load(error: &LoadError) -> (SpanId, String) {
    match error {
        LoadError::Lex(error) => match error {
            Lex::InvalidChar { span, chr } | Lex::InvalidEscapeInString { span, chr } => {
                (*span, format!("{} {chr:?}", words(error)))
            }
            Lex::InvalidUtf8 { span, .. }
            | Lex::UnfinishedMultilineComment { span }
            | Lex::LeadingZeroInNumber { span }
            | Lex::MissingFracDigits { span }
            | Lex::MissingExpDigits { span }
            | Lex::MissingDigitAfterUnderscore { span }
            | Lex::ExpOverflow { span }
            | Lex::IncompleteUnicodeEscape { span }
            | Lex::InvalidUtf16EscapeSequence { span, .. }
            | Lex::UnfinishedString { span }
            | Lex::MissingLineBreakAfterTextBlockStart { span }
            | Lex::MissingWhitespaceTextBlockStart { span }
            | Lex::InvalidTextBlockTermination { span } => (*span, words(error)),
        },
        LoadError::Parse(ParseError::Expected { span, expected, instead }) => {
            let expected = expected.iter().map(|token| match token {
                ExpectedToken::Simple(token) => words(token),
                ExpectedToken::Expr => "expression".into(),
                ExpectedToken::Ident => "name".into(),
                ExpectedToken::BinaryOp => "operator".into(),
                other => words(other),
            });
            let instead = match instead {
                ActualToken::Simple(token) => words(token),
                ActualToken::Ident(text) | ActualToken::OtherOp(text) => format!("{text:?}"),
                other => words(other),
            };
            (*span, format!("unexpected {instead}; expected {}", listed(expected)))
        }
        LoadError::Analyze(error) => match error {
            Analyze::UnknownVariable { span, name }
            | Analyze::RepeatedLocalName { repeated_span: span, name, .. }
            | Analyze::RepeatedFieldName { repeated_span: span, name, .. }
            | Analyze::RepeatedParamName { repeated_span: span, name, .. } => {
                (*span, format!("{} {name:?}", words(error)))
            }
            Analyze::SelfOutsideObject { self_span: span }
            | Analyze::SuperOutsideObject { super_span: span }
            | Analyze::DollarOutsideObject { dollar_span: span }
            | Analyze::PositionalArgAfterNamed { arg_span: span }
            | Analyze::TextBlockAsImportPath { span }
            | Analyze::ComputedImportPath { span } => (*span, words(error)),
        },
    }
}

pub(crate) fn of_evaluation(error: &Eval) -> (Option<SpanId>, String) {
    let what = words(error);
    match error {
        Eval::ExplicitError { span, message }
        | Eval::AssertFailed { span, message: Some(message) } => (Some(*span), message.clone()),
        Eval::StackOverflow => {
            (None, format!("{what}: calls are nested past the limit, {MAX_FRAMES} deep"))
        }
        Eval::Other { span, message } => (*span, message.clone()),
        Eval::UnknownObjectField { span, field_name: name }
        | Eval::RepeatedFieldName { span, name }
        | Eval::NumericIndexIsNotValid { span, index: name }
        | Eval::ImportFailed { span, path: name } => (Some(*span), format!("{what} {name:?}")),
        Eval::UnknownCallParam { span, param_name }
        | Eval::RepeatedCallParam { span, param_name }
        | Eval::CallParamNotBound { span, param_name } => {
            (*span, format!("{what}: {param_name:?}"))
        }
        Eval::UnknownExtVar { name } => (None, format!("no variable {name:?}: pass -V {name}=...")),
        Eval::InvalidIndexedType { span, got_type }
        | Eval::InvalidSlicedType { span, got_type }
        | Eval::SliceIndexOrStepIsNotNumber { span, got_type }
        | Eval::StringIndexIsNotNumber { span, got_type }
        | Eval::ArrayIndexIsNotNumber { span, got_type }
        | Eval::ObjectIndexIsNotString { span, got_type }
        | Eval::FieldNameIsNotString { span, got_type }
        | Eval::ForSpecValueIsNotArray { span, got_type }
        | Eval::CondIsNotBool { span, got_type }
        | Eval::CalleeIsNotFunction { span: Some(span), got_type }
        | Eval::InvalidUnaryOpType { span, rhs_type: got_type, .. } => {
            (Some(*span), format!("{what}: got {}", words(got_type)))
        }
        Eval::InvalidBinaryOpTypes { span, op, lhs_type, rhs_type } => {
            (*span, format!("cannot {} {} and {}", words(op), words(lhs_type), words(rhs_type)))
        }
        Eval::CompareDifferentTypesInequality { lhs_type, rhs_type } => {
            (None, format!("cannot compare {} and {}", words(lhs_type), words(rhs_type)))
        }
        Eval::NumericIndexOutOfRange { span, index, length } => {
            (Some(*span), format!("index {index} is out of range for length {length}"))
        }
        Eval::InvalidStdFuncArgType { func_name, arg_index, expected_types, got_type } => {
            let got = words(got_type);
            let expected = listed(expected_types.iter().map(words));
            (
                None,
                format!(
                    "std.{func_name}: argument {} is {got}; expected {expected}",
                    arg_index + 1
                ),
            )
        }
        Eval::AssertEqualFailed { lhs, rhs } => (None, format!("assertion failed: {lhs} != {rhs}")),
        Eval::AssertFailed { span, .. }
        | Eval::FieldOfNonObject { span }
        | Eval::SuperWithoutSuperObject { span } => (Some(*span), what),
        Eval::TooManyCallArgs { span, .. }
        | Eval::NumberNotBitwiseSafe { span }
        | Eval::NumberOverflow { span }
        | Eval::NumberNan { span }
        | Eval::DivByZero { span }
        | Eval::ShiftByNegative { span } => (*span, what),
        _ => (None, what),
    }
}

/// Whether a call has too few arguments, too many, or one of a wrong name.
pub(crate) fn is_about_arguments(error: &Eval) -> bool {
    matches!(
        error,
        Eval::UnknownCallParam { .. }
            | Eval::RepeatedCallParam { .. }
            | Eval::CallParamNotBound { .. }
            | Eval::TooManyCallArgs { .. }
    )
}

pub(crate) fn span_of_frame(frame: &Frame) -> Option<SpanId> {
    match frame {
        Frame::Expr { span } | Frame::Variable { span, .. } | Frame::Import { span } => Some(*span),
        Frame::Call { span, .. }
        | Frame::ArrayItem { span, .. }
        | Frame::ObjectField { span, .. } => *span,
        _ => None,
    }
}
