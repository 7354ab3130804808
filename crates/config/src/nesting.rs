//! Refuses Jsonnet that is nested too deeply for its parser, which recurses.

use anyhow::{Result, ensure};
use rsjsonnet_lang::arena::Arena;
use rsjsonnet_lang::interner::StrInterner;
use rsjsonnet_lang::lexer::Lexer;
use rsjsonnet_lang::span::SpanManager;
use rsjsonnet_lang::token::{STokenKind::*, TokenKind};

/// Each level of recursion takes at least one token.
const MAX_TOKENS: usize = 100_000;

/// Counts the tokens of the expressions that are open, which bounds the parser's depth.
pub(crate) fn check(text: &str) -> Result<()> {
    if text.len() <= MAX_TOKENS {
        return Ok(());
    }
    let arena = Arena::new();
    let ast_arena = Arena::new();
    let interner = StrInterner::new();
    let spans = &mut SpanManager::new();
    let (context, _) = spans.insert_source_context(text.len());
    let lexer = Lexer::new(&arena, &ast_arena, &interner, spans, context, text.as_bytes());
    // For each open bracket: the count before it, and the `local`s that await their semicolon.
    let mut count = 0;
    let mut open = Vec::new();
    let mut innermost = (0, 0usize);
    // The parser reports a faulty token.
    for token in lexer.lex_to_eof(false).unwrap_or_default() {
        count += 1;
        match token.kind {
            TokenKind::Simple(LeftParen | LeftBracket | LeftBrace) => {
                open.push(std::mem::replace(&mut innermost, (count, 0)));
            }
            TokenKind::Simple(RightParen | RightBracket | RightBrace) => {
                count = std::mem::replace(&mut innermost, open.pop().unwrap_or_default()).0;
            }
            TokenKind::Simple(Local) => innermost.1 += 1,
            TokenKind::Simple(Semicolon) => innermost.1 = innermost.1.saturating_sub(1),
            TokenKind::Simple(Comma) if innermost.1 == 0 => count = innermost.0,
            _ => {}
        }
        ensure!(count <= MAX_TOKENS, "an expression is nested past the limit, {MAX_TOKENS} tokens");
    }
    Ok(())
}
