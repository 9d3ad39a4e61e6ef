"""Objects with the few guarantees that the controllers lean on.

Names are unique, versions catch lost updates, dependents go with their owners, a pod stays until
its processes have ended, and a journal lets a watcher see every change.
"""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from muster.backends import clock
from muster.backends.home import Home
from muster.backends.interface import Change, Snapshot
from muster.backends.local.bell import Bell
from muster.backends.local.database import Database
from muster.errors import AlreadyExists, Conflict, NotFound
from muster.objects import Labels, Obj, dig, is_deleting, merge_patch, name_of, namespace_of, uid_of
from muster.resources import POD, SECRET, Resource
from muster.times import timestamp

DEFAULT_GRACE_SECONDS = 30
_JOURNAL_LENGTH = 2000


class Query:
    """Which objects to read. A value of `None` asks only that the label or field exists."""

    def __init__(
        self,
        resource: Resource,
        namespace: str | None,
        labels: Labels | None = None,
        fields: Mapping[str, str | None] | None = None,
    ) -> None:
        self.kind = resource.kind
        clauses, self.parameters = ["kind = ?"], [resource.kind]
        if namespace is not None:
            clauses.append("namespace = ?")
            self.parameters.append(namespace)
        paths = {f'$.metadata.labels."{key}"': value for key, value in (labels or {}).items()}
        paths |= {f"$.{key}": value for key, value in (fields or {}).items()}
        for path, value in paths.items():
            clauses.append("json_extract(body, ?) " + ("IS NOT NULL" if value is None else "= ?"))
            self.parameters += [path] if value is None else [path, value]
        self.where = " AND ".join(clauses)


class Store:
    def __init__(self, home: Home) -> None:
        self.bell = Bell(home.bell)
        self._database = Database(home.database)

    def close(self) -> None:
        self._database.close()

    def get(self, kind: str, namespace: str, name: str) -> Obj:
        sql = "SELECT body FROM objects WHERE kind = ? AND namespace = ? AND name = ?"
        for (body,) in self._database.query(sql, kind, namespace, name):
            return dict(json.loads(body))
        raise NotFound(f"there is no {kind} {name} in namespace {namespace}")

    def with_uid(self, uid: str) -> Obj | None:
        rows = self._database.query("SELECT body FROM objects WHERE uid = ?", uid)
        return json.loads(rows[0][0]) if rows else None

    def snapshot(self, query: Query) -> Snapshot:
        sql = f"SELECT body FROM objects WHERE {query.where} ORDER BY rowid"
        with self._database.transaction(writes=False):
            rows = self._database.query(sql, *query.parameters)
            return Snapshot([json.loads(body) for (body,) in rows], str(self._version()))

    def changes_since(self, version: int, query: Query) -> tuple[list[Change], int] | None:
        """The changes and the version they lead to; None if the journal no longer reaches back."""
        # Every change wakes every watcher, and is of another kind for most of them.
        glance = "SELECT max(version), max(kind = ?) FROM changes WHERE version > ?"
        [(latest, is_of_kind)] = self._database.query(glance, query.kind, version)
        if not is_of_kind and (latest or version) - version <= _JOURNAL_LENGTH:
            return [], latest or version
        newer = f"version > ? AND {query.where}"
        sql = f"SELECT body, deleted FROM changes WHERE {newer} ORDER BY version"
        with self._database.transaction(writes=False):
            latest = self._version()
            if latest - version > _JOURNAL_LENGTH:
                return None
            rows = self._database.query(sql, version, *query.parameters)
        return [Change(json.loads(body), bool(deleted)) for body, deleted in rows], latest

    def create(self, obj: Obj) -> Obj:
        stamps = {
            "uid": uid_of(obj) or str(uuid.uuid4()),
            "creationTimestamp": timestamp(clock.now()),
            "generation": 1,
        }
        with self._writing():
            sql = "SELECT 1 FROM objects WHERE kind = ? AND namespace = ? AND name = ?"
            if self._database.query(sql, obj["kind"], namespace_of(obj), name_of(obj)):
                raise AlreadyExists(f"{obj['kind']} {name_of(obj)} already exists")
            if not all(map(self.with_uid, _owner_uids(obj))):
                raise Conflict(f"the owner of {obj['kind']} {name_of(obj)} has been deleted")
            return self._put(merge_patch(obj, {"metadata": stamps}))

    def patch(self, target: Obj, patch: Obj) -> Obj:
        with self._writing():
            old = self.get(target["kind"], namespace_of(target), name_of(target))
            for field in ("uid", "resourceVersion"):
                if dig(patch, "metadata", field) not in (None, old["metadata"][field]):
                    raise Conflict(f"{old['kind']} {name_of(old)} has changed since it was read")
            new = merge_patch(old, patch)
            if new.get("spec") != old.get("spec"):
                new = merge_patch(
                    new, {"metadata": {"generation": old["metadata"]["generation"] + 1}}
                )
            return old if new == old else self._put(new)

    def delete(self, target: Obj, *, force: bool = False) -> None:
        with self._writing():
            try:
                obj = self.get(target["kind"], namespace_of(target), name_of(target))
            except NotFound:
                return
            if uid_of(target) in ("", uid_of(obj)):
                self._delete(obj, force=force)

    def _delete(self, obj: Obj, *, force: bool = False) -> None:
        ended = dig(obj, "status", "phase") in ("Succeeded", "Failed")
        if obj["kind"] == POD.kind and not (force or ended):
            if not is_deleting(obj):
                grace = dig(
                    obj, "spec", "terminationGracePeriodSeconds", default=DEFAULT_GRACE_SECONDS
                )
                due = timestamp(clock.now() + timedelta(seconds=grace))
                marks = {"deletionTimestamp": due, "deletionGracePeriodSeconds": grace}
                self._put(merge_patch(obj, {"metadata": marks}))
            return
        uid, query = uid_of(obj), self._database.query
        self._journal(obj, deleted=True)
        dependents = query("SELECT dependent FROM ownership WHERE owner = ?", uid)
        query("DELETE FROM objects WHERE uid = ?", uid)
        query("DELETE FROM ownership WHERE owner = ? OR dependent = ?", uid, uid)
        for (dependent,) in dependents:
            shared = query("SELECT 1 FROM ownership WHERE dependent = ?", dependent)
            if not shared and (orphan := self.with_uid(dependent)):
                self._delete(orphan)

    def _put(self, obj: Obj) -> Obj:
        obj = self._journal(obj, deleted=False)
        uid, query = uid_of(obj), self._database.query
        query(
            "INSERT INTO objects VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (uid) DO UPDATE SET body = excluded.body",
            *(uid, obj["kind"], namespace_of(obj), name_of(obj), json.dumps(obj)),
        )
        for owner in _owner_uids(obj):
            query(
                "INSERT OR IGNORE INTO ownership SELECT uid, ? FROM objects WHERE uid = ?",
                uid,
                owner,
            )
        return obj

    def _journal(self, obj: Obj, *, deleted: bool) -> Obj:
        version = self._version() + 1
        obj = {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(version)}}
        # The journal outlives the objects in it, and a deleted secret must be gone.
        entry = (
            merge_patch(obj, {"data": None, "stringData": None})
            if obj["kind"] == SECRET.kind
            else obj
        )
        row = (version, obj["kind"], namespace_of(obj), deleted, json.dumps(entry))
        self._database.query("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", *row)
        self._database.query("DELETE FROM changes WHERE version <= ?", version - _JOURNAL_LENGTH)
        return obj

    def _version(self) -> int:
        return int(self._database.query("SELECT coalesce(max(version), 0) FROM changes")[0][0])

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._database.transaction(writes=True):
            yield
        self.bell.ring()


def _owner_uids(obj: Obj) -> list[str]:
    """An event goes with its subject, since nothing here expires it."""
    owners = dig(obj, "metadata", "ownerReferences", default=[])
    return [each["uid"] for each in (*owners, obj.get("involvedObject")) if each]
