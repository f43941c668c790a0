"""A recipe's regularizer as text: divlib's terms and the user's own, joined by "+"."""

from divlib import user_code
from divlib.regularizers import REGULARIZERS, Regularizer
from divlib.text import check_name


def canonical(regularizer: str) -> str:
    """One spelling for each combination: divlib's terms in a fixed order, then the user's own."""
    given = [name.strip() for name in regularizer.split("+")]
    own = sorted(set(filter(user_code.is_own, given)))
    names = [name.lower().replace("-", "_") for name in given if name not in own]
    for name in names:
        check_name("regularizer", name, ("none", *REGULARIZERS, "MODULE:FUNCTION"))
    text = "+".join([*(term for term in REGULARIZERS if term in names), *own]) or "none"
    return user_code.keeping_functions(text, [regularizer])


def imported(regularizer: str) -> str:
    """Import the user's own terms, and give them their labels."""
    terms = [user_code.label(term) if user_code.is_own(term) else term for term in terms_of(canonical(regularizer))]
    for term in filter(user_code.is_own, terms):
        declaration(term)
    return user_code.keeping_functions("+".join(terms), terms)


def terms_of(regularizer: str) -> list[str]:
    """Each keeps the user's function that it names."""
    terms = regularizer.split("+")
    return [user_code.keeping_functions(term, [regularizer]) for term in terms] if ":" in regularizer else terms


def declaration(term: str) -> Regularizer:
    if term in REGULARIZERS:
        return REGULARIZERS[term]
    declared = getattr(user_code.function(term), "regularizer", None)
    if not isinstance(declared, Regularizer):
        raise ValueError(f"{user_code.unhashed(term)} is not marked as a regularizer: use @divlib.regularizers.define")
    return declared
