import { ROLES, type Role } from "../report/types";

export const roleNumber = (role: Role) => ROLES.indexOf(role) + 1;

export function Badge({ role }: { role: Role }) {
  return <span className={`badge role-${role}`}>{roleNumber(role)}</span>;
}
