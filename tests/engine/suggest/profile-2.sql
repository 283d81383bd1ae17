-- A profile of format 2. This file never changes.
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE edition (token TEXT NOT NULL);
INSERT INTO "edition" VALUES('1af9d9745465f1d7');
CREATE TABLE entries (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, text TEXT NOT NULL);
INSERT INTO "entries" VALUES(1,'line','See you');
INSERT INTO "entries" VALUES(2,'phrase','omw	on my way');
INSERT INTO "entries" VALUES(3,'phrase','	New York');
INSERT INTO "entries" VALUES(4,'kept','freind');
CREATE TABLE seal (edition TEXT, last INTEGER, checksum INTEGER);
INSERT INTO "seal" VALUES('1af9d9745465f1d7',4,2712396546);
CREATE INDEX lists ON entries (kind, text) WHERE kind != 'line';
COMMIT;
