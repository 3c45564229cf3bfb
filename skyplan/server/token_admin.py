"""Making, listing and revoking tokens. A token acts as whoever made it, so it is never a second identity."""

import time
from http import HTTPStatus

from sqlalchemy import Select, or_, select
from sqlalchemy.orm import Session

from skyplan_schemas.accounts import NewToken, TokenInfo, TokenKind, TokenRequest
from skyplan_schemas.remote import Role

from . import audit, tokens
from .access import Principal
from .errors import RefusedError, not_found
from .tables import Token


def _describe(token: Token) -> TokenInfo:
    return TokenInfo(
        id=token.id,
        name=token.name,
        user=token.user.name,
        kind=token.kind,
        workspace=token.workspace,
        role=token.role,
        created_at=token.created_at,
        expires_at=token.expires_at,
    )


def _in_reach_of(who: Principal) -> Select[Token]:
    """The valid tokens that they may see and revoke."""
    assert who.token
    valid = select(Token).where(Token.revoked_at.is_(None), Token.expires_at > time.time())
    if who.is_admin:
        return valid
    managed = Token.workspace.in_([name for name, role in who.roles.items() if role == Role.ADMIN])
    if who.token.kind == TokenKind.LIMITED:
        return valid.where(or_(managed, Token.id == who.token.id, Token.parent_id == who.token.id))
    return valid.where(or_(managed, Token.user_id == who.id))


def list_tokens(session: Session, who: Principal) -> list[TokenInfo]:
    return [_describe(token) for token in session.scalars(_in_reach_of(who).order_by(Token.created_at.desc()))]


def make_token(session: Session, who: Principal, wanted: TokenRequest) -> NewToken:
    assert who.token
    token, seconds = Token(user_id=who.id, name=wanted.name), wanted.days * tokens.DAY
    if wanted.metrics == bool(wanted.workspace):
        raise RefusedError(HTTPStatus.BAD_REQUEST, "a token is either for one workspace or for metrics", "Name one.")
    if wanted.workspace:
        who.require(wanted.workspace, wanted.role)
        token.kind, token.workspace, token.role = TokenKind.LIMITED, wanted.workspace, wanted.role
    else:
        who.require_server_admin()
        token.kind = TokenKind.METRICS
    if who.token.kind == TokenKind.LIMITED:
        # Otherwise a leaked token could outlive both its expiry and its revocation.
        token.parent_id, seconds = who.token.id, min(seconds, who.token.expires_at - time.time())
    text = tokens.issue(session, token, seconds)
    detail = f"token {token.id}, as {token.role or token.kind}"
    audit.record(session, who.name, token.workspace, "make token", token.name, detail)
    return NewToken(**dict(_describe(token)), token=text)


def revoke_token(session: Session, who: Principal, token_id: str) -> None:
    if (token := session.scalar(_in_reach_of(who).where(Token.id == token_id))) is None:
        raise not_found(f'token "{token_id}" that you can revoke', "`skyplan token list` shows their ids.")
    tokens.revoke(session, token)
    audit.record(
        session, who.name, token.workspace, "revoke token", token.name, f"token {token.id} of {token.user.name}"
    )
