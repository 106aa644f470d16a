-- As in the embedded installation: an ordinary role owns the database, and the superuser has no password.
\set password `cat /config/password`
CREATE ROLE tenancy LOGIN PASSWORD :'password';
CREATE DATABASE tenancy OWNER tenancy;
ALTER ROLE postgres PASSWORD NULL;
