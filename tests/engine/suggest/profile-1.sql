-- A profile of format 1. This file never changes.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE edition (token TEXT NOT NULL);
INSERT INTO "edition" VALUES('bbec474a9e16eed7');
CREATE TABLE entries (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, text TEXT NOT NULL);
INSERT INTO "entries" VALUES(1,'line','See you ￼!');
INSERT INTO "entries" VALUES(2,'added','Zorblat');
INSERT INTO "entries" VALUES(3,'blocked','you');
INSERT INTO "entries" VALUES(4,'forgotten','4a754148b88a68e18df1a02489950666');
CREATE INDEX lists ON entries (kind, text) WHERE kind != 'line';
COMMIT;
