//! Respells what cloud-init's YAML 1.1 parser accepts and a YAML 1.2 parser refuses. No value or line number changes.

use saphyr_parser::{Parser, ScanError};

const MORE: &str = "                                ";
/// Each repair means parsing again.
const MAX_BYTES_PARSED: usize = 4 << 20;

/// `None` if the text has no such fault, or has another too.
pub fn repair(text: &str) -> Option<String> {
    let mut lines: Vec<String> = text.split('\n').map(String::from).collect();
    let mut parsed = 0;
    while parsed < MAX_BYTES_PARSED {
        let text = lines.join("\n");
        let Some(error) = Parser::new_from_str(&text).find_map(Result::err) else {
            return (parsed > 0).then_some(text);
        };
        parsed += text.len();
        mend(&error, &mut lines)?;
    }
    None
}

fn mend(error: &ScanError, lines: &mut [String]) -> Option<()> {
    let (line, later) = lines.get_mut(error.marker().line().checked_sub(1)?..)?.split_first_mut()?;
    let column = line.char_indices().nth(error.marker().col()).map_or(line.len(), |(offset, _)| offset);
    match error.info() {
        // Inside brackets or quotes, a line's indent means nothing.
        "invalid indentation" | "invalid indentation in flow construct" | "tab cannot be used as indentation" => {
            line.insert_str(0, MORE);
        }
        "invalid indentation in quoted scalar" => {
            let rest =
                line[column..].chars().chain(later.iter().flat_map(|line| ['\n'].into_iter().chain(line.chars())));
            let count = line_ends_in_quotes(rest)?;
            later[..count].iter_mut().for_each(|line| line.insert_str(0, MORE));
        }
        // As in `[wget, -O, -, URL]`.
        "plain scalar cannot start with '-' followed by ,[]{}" if line[column..].starts_with('-') => {
            line.replace_range(column..=column, "'-'");
        }
        "comments must be separated from other tokens by whitespace" => line.insert(column, ' '),
        _ => return None,
    }
    Some(())
}

fn line_ends_in_quotes(characters: impl Iterator<Item = char>) -> Option<usize> {
    let (mut characters, mut count) = (characters.peekable(), 0);
    let quote = characters.next()?;
    loop {
        match characters.next()? {
            '\n' => count += 1,
            '\\' if quote == '"' => drop(characters.next_if(|next| *next != '\n')),
            '\'' if quote == '\'' && characters.next_if_eq(&'\'').is_some() => {}
            character if character == quote => return Some(count),
            _ => {}
        }
    }
}
