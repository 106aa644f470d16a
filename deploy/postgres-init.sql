-- As in the embedded installation: an ordinary role owns the database, and the superuser has no password.
\set password `cat /config/password`
CREATE ROLE tenancy LOGIN PASSWORD :'password';
CREATE DATABASE tenancy OWNER tenancy;
-- For the litellm profile. Neither role may open the other's database.
\set password `cat /config/litellm-password`
CREATE ROLE litellm LOGIN PASSWORD :'password';
CREATE DATABASE litellm OWNER litellm;
REVOKE CONNECT ON DATABASE tenancy, litellm FROM PUBLIC;
ALTER ROLE postgres PASSWORD NULL;
